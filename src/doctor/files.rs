//! Whether a start would take the files that the configuration names.

use std::fs::{self, File, FileType};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use rocetap_appliance::config::Config;
use rocetap_appliance::host::Host;
use rocetap_control::{Names, check_state_file};

use super::access::absolute;
use super::report::{CORRECT_IT, Report};

/// A file that is absent or cannot be opened is left to the check of access.
pub fn check(host: &Host, config: &Config, report: &mut Report) {
    let on_host = |path: &PathBuf| host.path(absolute(path));
    let readable = |path: &Option<PathBuf>| {
        path.as_ref().map(on_host).filter(|path| path.is_file() && File::open(path).is_ok())
    };
    report.pass_unless("files", "those that exist can be used".to_owned(), |report| {
        let errors = [
            readable(&config.names_file).and_then(|path| Names::load(&path).err()),
            readable(&config.state_file).and_then(|path| check_state_file(&path).err()),
        ];
        errors.iter().flatten().for_each(|error| report.fail("files", error.to_string(), CORRECT_IT));
        let records = config.records.as_ref().map(|records| &records.directory);
        for (path, kind, is_of_kind) in [
            (records, "directory", FileType::is_dir as fn(&FileType) -> bool),
            (config.findings_file.as_ref(), "file", |it| !it.is_dir()),
            (config.history.file.as_ref(), "file", |it| !it.is_dir()),
            (config.netconf_socket.as_ref(), "socket", FileType::is_socket),
        ] {
            let is_other =
                |path: &&PathBuf| fs::metadata(on_host(path)).is_ok_and(|it| !is_of_kind(&it.file_type()));
            if let Some(path) = path.filter(is_other) {
                report.fail("files", format!("{path:?} is not a {kind}"), "remove it, or name another");
            }
        }
    });
}
