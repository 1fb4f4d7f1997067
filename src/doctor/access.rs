//! Whether the user who runs rocetap may open its devices and files, going by their mode bits.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use rocetap_appliance::config::{Config, Source};
use rocetap_appliance::host::Host;

use super::report::Report;

const SERVICE_USER: &str = "rocetap";
const READ: u32 = 4;
const WRITE: u32 = 2;
const ENTER: u32 = 1;
const NET_ADMIN: (u32, &str) = (12, "CAP_NET_ADMIN");
const NET_RAW: (u32, &str) = (13, "CAP_NET_RAW");
const IPC_LOCK: (u32, &str) = (14, "CAP_IPC_LOCK");

struct User {
    name: String,
    uid: u32,
    groups: Vec<u32>,
    capabilities: u64,
}

impl User {
    /// With the capabilities that the package's unit grants.
    fn of_service(host: &Host) -> Option<Self> {
        let etc = host.directory("/etc");
        let (passwd, group) = (etc.text("passwd"), etc.text("group"));
        let mut ids =
            passwd.lines().find_map(|line| line.strip_prefix(SERVICE_USER)?.strip_prefix(':'))?.split(':');
        let (uid, gid) = (ids.nth(1)?.parse().ok()?, ids.next()?);
        let memberships = group.lines().filter_map(|line| {
            let (gid, members) = line.splitn(3, ':').nth(2)?.split_once(':')?;
            members.split(',').any(|member| member == SERVICE_USER).then_some(gid)
        });
        let groups = memberships.chain([gid]).filter_map(|gid| gid.parse().ok()).collect();
        let capabilities = [NET_ADMIN, NET_RAW, IPC_LOCK].iter().map(|(bit, _)| 1 << bit).sum();
        Some(Self { name: SERVICE_USER.into(), uid, groups, capabilities })
    }

    fn of_caller(host: &Host) -> Option<Self> {
        let status = host.directory("/proc/self").text("status");
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::split_whitespace);
        let uid: u32 = field("Uid:")?.nth(1)?.parse().ok()?;
        let groups = field("Gid:")?.chain(field("Groups:")?).filter_map(|gid| gid.parse().ok()).collect();
        let mut capabilities = u64::from_str_radix(field("CapEff:")?.next()?, 16).ok()?;
        let limits = host.directory("/proc/self").text("limits");
        if limits
            .lines()
            .any(|line| line.split_whitespace().take(4).eq(["Max", "locked", "memory", "unlimited"]))
        {
            capabilities |= 1 << IPC_LOCK.0;
        }
        Some(Self { name: uid.to_string(), uid, groups, capabilities })
    }

    fn may(&self, wanted: u32, file: &fs::Metadata) -> bool {
        let shift = match (file.uid() == self.uid, self.groups.contains(&file.gid())) {
            (true, _) => 6,
            (_, true) => 3,
            _ => 0,
        };
        self.uid == 0 || (file.mode() >> shift) & wanted == wanted
    }
}

struct Access<'a> {
    host: &'a Host,
    user: User,
    report: &'a mut Report,
}

/// With `service_config`, the checks are for the service's user and not for the caller.
pub fn check(host: &Host, config: &Config, service_config: Option<&Path>, report: &mut Report) {
    let Some(user) = service_config.and_then(|_| User::of_service(host)).or_else(|| User::of_caller(host))
    else {
        return report.warn("access", "cannot tell who runs this", "mount /proc");
    };
    report.pass_unless("access", format!("user {} may open the ports and files", user.name), |report| {
        let mut access = Access { host, user, report };
        config.sources().for_each(|source| access.check_port(&source));
        let tls = config.tls.iter().flat_map(|tls| [&tls.cert_file, &tls.key_file]);
        let named = [&config.token_file, &config.read_token_file, &config.names_file].into_iter().flatten();
        for file in service_config.into_iter().chain(named.chain(tls).map(PathBuf::as_path)) {
            access.check_file(file, READ, None);
        }
        let state = config.state_file.as_deref().and_then(Path::parent);
        for directory in state.into_iter().chain(config.records.as_ref().map(|records| &*records.directory)) {
            access.check_directory(directory);
        }
    });
}

pub fn absolute(path: &Path) -> PathBuf {
    path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into())
}

impl Access<'_> {
    fn check_port(&mut self, source: &Source) {
        match source {
            Source::File(path) => self.check_file(path, READ, None),
            Source::Interface(_) => self.check_capabilities(source, &[NET_RAW, NET_ADMIN]),
            Source::Virtual(_) => {}
            Source::Pci { address, .. } => {
                let device = self.host.pci_device(address);
                if let (Some("vfio-pci"), Some(group)) =
                    (device.link("driver").as_deref(), device.link("iommu_group"))
                {
                    let prefix =
                        if device.text("iommu_group/name") == "vfio-noiommu" { "noiommu-" } else { "" };
                    let remedy =
                        (self.user.name == SERVICE_USER).then(|| format!("rocetap-setup-host {address}"));
                    self.check_file(format!("/dev/vfio/{prefix}{group}").as_ref(), READ | WRITE, remedy);
                    self.check_capabilities(source, &[IPC_LOCK]);
                }
                for verbs in device.children("infiniband_verbs") {
                    self.check_file(&Path::new("/dev/infiniband").join(verbs.name()), READ | WRITE, None);
                    self.check_capabilities(source, &[NET_RAW, NET_ADMIN, IPC_LOCK]);
                }
            }
        }
    }

    fn check_capabilities(&mut self, source: &Source, needed: &[(u32, &str)]) {
        let lacking = needed.iter().filter(|(bit, _)| self.user.capabilities >> bit & 1 == 0);
        let names: Vec<_> = lacking.map(|&(_, name)| name).collect();
        if !names.is_empty() {
            let fact = format!("{source} needs {}, which user {} lacks", names.join(" and "), self.user.name);
            self.report.fail("access", fact, "run as root, or as rocetap.service");
        }
    }

    /// rocetap makes a missing directory, so then it is the nearest parent that must be writable.
    fn check_directory(&mut self, directory: &Path) {
        let directory = absolute(directory);
        let existing = directory.ancestors().find(|parent| self.host.path(parent).exists());
        let remedy = format!("install -d -o {} {directory:?}", self.user.name);
        self.check_file(existing.unwrap_or(&directory), WRITE | ENTER, Some(remedy));
    }

    fn check_file(&mut self, path: &Path, wanted: u32, remedy: Option<String>) {
        let (path, name) = (absolute(path), &self.user.name);
        let is_closed =
            |parent: &&Path| fs::metadata(self.host.path(parent)).is_ok_and(|of| !self.user.may(ENTER, &of));
        let (fact, usual_remedy) =
            match (path.ancestors().skip(1).find(is_closed), fs::metadata(self.host.path(&path))) {
                (Some(parent), _) => (
                    format!("user {name} may not enter {parent:?}"),
                    format!("move {path:?} out of that directory"),
                ),
                (_, Err(error)) => {
                    (format!("{path:?}: {error}"), "create it, or correct the configuration".into())
                }
                (_, Ok(file)) if !self.user.may(wanted, &file) => {
                    let verb = if wanted & WRITE == 0 { "read" } else { "write to" };
                    (format!("user {name} may not {verb} {path:?}"), format!("chown {name} {path:?}"))
                }
                _ => return,
            };
        self.report.fail("access", fact, remedy.unwrap_or(usual_remedy));
    }
}
