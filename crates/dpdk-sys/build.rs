//! Finds the system's DPDK, compiles the shim against it and generates the bindings.

use std::env;
use std::path::PathBuf;
use std::process::exit;

const OLDEST_DPDK: &str = "22.11";

const FUNCTIONS: &[&str] = &[
    "shim_.*",
    "rte_eal_(init|cleanup)",
    "rte_dev_probe",
    "rte_thread_(register|unregister)",
    "rte_ring_create",
    "rte_mbuf_dyn_rx_timestamp_register",
    "rte_eth_dev_(info_get|configure|adjust_nb_rx_tx_desc|socket_id|start|stop|close|flow_ctrl_[gs]et)",
    "rte_eth_([rt]x_queue_setup|promiscuous_enable|allmulticast_enable|from_rings|read_clock)",
    "rte_eth_(stats_get|xstats_get_id_by_name|xstats_get_by_id)",
];

#[expect(clippy::print_stderr, reason = "cargo reads it")]
fn main() {
    let dpdk = pkg_config::Config::new().atleast_version(OLDEST_DPDK).cargo_metadata(false).probe("libdpdk");
    let Ok(dpdk) = dpdk else {
        eprintln!(
            "DPDK {OLDEST_DPDK} or later was not found: run `apt install libdpdk-dev libclang-dev pkg-config`, \
             or build with --no-default-features, which leaves out `rocetap run`"
        );
        exit(1);
    };

    // pkg-config's own -march is left out: a DPDK built from source says `native`, and the binary would
    // then run on this CPU alone. DPDK's x86 headers need SSE4.2 and the RTM intrinsics to be declared.
    let mut flags = vec!["-include".to_owned(), "rte_config.h".to_owned()];
    flags.extend(["-D_GNU_SOURCE", "-DALLOW_EXPERIMENTAL_API"].map(String::from));
    flags.extend(dpdk.include_paths.iter().map(|path| format!("-isystem{}", path.display())));
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        flags.extend(["-march=corei7", "-mrtm"].map(String::from));
    }

    cc::Build::new().file("src/shim.c").flags(&flags).opt_level(3).compile("dpdk_shim");
    for path in &dpdk.link_paths {
        println!("cargo::rustc-link-search=native={}", path.display());
    }
    // Drivers are plug-ins that the EAL loads, but the ring driver's constructor is called by name.
    for library in dpdk.libs.iter().map(String::as_str).chain(["rte_net_ring"]) {
        println!("cargo::rustc-link-lib={library}");
    }

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindgen::builder()
        .header("src/shim.h")
        .clang_args(&flags)
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_var("SHIM_.*|RTE_PKTMBUF_HEADROOM|RING_F_(SP_ENQ|SC_DEQ|EXACT_SZ)")
        .blocklist_type("rte_(mbuf|mempool|ring)")
        .no_copy("shim_packet")
        .derive_default(true)
        .prepend_enum_name(false)
        .generate_comments(false)
        .generate()
        .expect("DPDK's headers parse")
        .write_to_file(out.join("bindings.rs"))
        .expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed=src/shim.c");
    println!("cargo::rerun-if-changed=src/shim.h");
    // An upgrade of DPDK changes the layouts that were just generated.
    for header in dpdk.include_paths.iter().map(|path| path.join("rte_build_config.h")) {
        if header.exists() {
            println!("cargo::rerun-if-changed={}", header.display());
        }
    }
}
