use super::*;

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, Path::new("/etc/rocetap"))
}

/// Points named a, b, c..., each on an interface of its own, with one line of settings each.
fn points(settings: &[&str]) -> String {
    let point = |(line, name)| format!("[[point]]\nname = '{name}'\ninterfaces = ['eth-{name}']\n{line}\n");
    settings.iter().zip('a'..).map(point).collect()
}

fn layout(text: &str) -> Vec<(std::ops::Range<usize>, usize)> {
    parse(text)
        .unwrap()
        .plan()
        .unwrap()
        .groups
        .into_iter()
        .map(|group| (group.workers, group.slice))
        .collect()
}

#[test]
fn every_example_loads() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../dpdk-config");
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "toml")).collect();
    assert!(examples.len() >= 4);
    for path in examples {
        let config = Config::load(&path).unwrap();
        assert!(config.uses_hugepages() && config.read_token_file.is_some(), "{}", path.display());
    }
}

#[test]
fn workers_are_assigned_in_order() {
    assert_eq!(layout(&points(&["", ""])), [(0..1, 0), (1..2, 0)]);
    assert_eq!(layout(&format!("cores = [2, 3, 4, 5, 6]\n{}", points(&["", ""]))), [(0..2, 0), (2..5, 0)]);
}

#[test]
fn groups_that_share_a_worker_get_time_slices_but_sides_stay_together() {
    let text = format!("workers = 1\n{}", points(&["", "side = 'compute'", "", "side = 'storage'"]));
    assert_eq!(layout(&text), [(0..1, 1), (0..1, 0), (0..1, 2), (0..1, 0)]);
    assert_eq!(layout(&format!("slice_seconds = 0\n{text}")), vec![(0..1, 0); 4]);
    assert_eq!(layout(&format!("workers = 2\n{}", points(&["", "", ""]))), [(0..1, 0), (0..1, 1), (1..2, 0)]);
}

#[test]
fn sessions_share_their_ports_however_the_address_is_written() {
    let config = parse(
        "point = [{ name = 'a', devices = ['3B:00.1', '3b:00.0'], erspan_session = 1 },
                  { name = 'b', devices = ['0000:3b:00.0', '0000:3b:00.1'] }]",
    );
    let [group] = &config.unwrap().plan().unwrap().groups[..] else { panic!("one group") };
    assert_eq!(group.points, [0, 1]);
    assert_eq!(
        group.sources.iter().map(Source::to_string).collect::<Vec<_>>(),
        ["0000:3b:00.0", "0000:3b:00.1"]
    );
}

#[test]
fn paths_count_from_the_file_even_as_windows_saves_it() {
    let config =
        parse("\u{feff}token_file = 'token'\r\n[[point]]\r\nname = 'a'\r\nfiles = ['/a.pcap']\r\n").unwrap();
    assert_eq!(config.token_file.unwrap(), Path::new("/etc/rocetap/token"));
    assert_eq!(config.points[0].files, [Path::new("/a.pcap")]);
}

#[test]
fn a_name_to_listen_on_is_also_an_allowed_host() {
    let config = parse(&format!("listen = 'localhost:80'\n{}", points(&[""]))).unwrap();
    assert_eq!(config.listen, (Ipv4Addr::LOCALHOST, 80).into());
    assert_eq!(config.allowed_hosts, ["localhost".parse().unwrap()]);
}

#[test]
fn each_mistake_is_named_in_one_line() {
    let one = points(&[""]);
    let pci = "[[point]]\nname = 'p'\ndevices = ['3b:00.0']\n";
    for (text, cause) in [
        (String::new(), "no [[point]]"),
        (format!("\nworker = 2\n{one}"), "line 2: unknown field `worker`"),
        (points(&["link_gbs = 100"]), "line 4: unknown field `link_gbs`"),
        (points(&["side = 'left'"]), "`compute` or `storage`"),
        (points(&["link_gbps = nan"]), "link_gbps is NaN"),
        (points(&["erspan_session = 1024"]), "from 0 to 1023"),
        (points(&["files = ['a.pcap']"]), "exactly one of"),
        (format!("listen = '9791'\n{one}"), "line 1: give a host and a port"),
        (format!("allowed_hosts = ['https://tap']\n{one}"), "no scheme or port"),
        (format!("tls.cert_file = 'cert.pem'\n{one}"), "missing field `key_file`"),
        (format!("qp_pairs = 0\n{one}"), "qp_pairs is 0"),
        (format!("slice_seconds = -1\n{one}"), "slice_seconds is -1"),
        (format!("cores = [1, 1]\n{one}"), "core 1 is listed twice"),
        (format!("cores = [1]\nworkers = 2\n{one}"), "more workers"),
        (format!("hugepages = false\n{pci}"), "needs hugepages"),
        (format!("{one}{one}"), "two points are named"),
        (format!("{pci}{}", pci.replace("'p'", "'q'")), "the same packets"),
        (format!("{pci}[[point]]\nname = 'q'\ndevices = ['3b:00.0', '3b:00.1']"), "listed twice"),
        (format!("{one}[[point]]\nname = 'f'\nfiles = ['a.pcap']"), "files and others live"),
        (pci.replace("3b:00.0", "eth0"), "goes in interfaces"),
        (pci.replace("3b:00.0", "net_pcap0,rx_pcap=a"), "files = [...]"),
    ] {
        let error = format!("{:#}", parse(&text).unwrap_err());
        assert!(error.contains(cause) && !error.contains('\n'), "{cause}: {error}");
    }
}

#[test]
fn a_file_over_a_mebibyte_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "#".repeat(2 << 20)).unwrap();
    assert!(format!("{:#}", Config::load(file.path()).unwrap_err()).contains("1048576 bytes"));
}
