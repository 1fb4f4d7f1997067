//! Running out of file descriptors. Any step can fail so, and then its own remedy misleads.

use std::io;

pub const DESCRIPTOR_REMEDY: &str =
    "rocetap has run out of file descriptors: raise `ulimit -n`, or LimitNOFILE in its systemd unit";
const SYSTEM_REMEDY: &str = "the system has run out of file descriptors: raise the sysctl fs.file-max";
const ENFILE: i32 = 23;
const EMFILE: i32 = 24;

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}

/// Replaces the remedy of a message that has this cause. It goes by the text, since DPDK gives no more.
pub fn with_descriptor_remedy(message: String) -> String {
    match message.split_once("Too many open files") {
        Some((step, rest)) if rest.starts_with(" in system") => {
            format!("{step}too many open files; {SYSTEM_REMEDY}")
        }
        Some((step, _)) => format!("{step}too many open files; {DESCRIPTOR_REMEDY}"),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_is_that_of_the_limit_which_was_met() {
        let explained = |number| {
            with_descriptor_remedy(format!(
                "a.pcap: {}; check the path",
                io::Error::from_raw_os_error(number)
            ))
        };
        assert_eq!(explained(EMFILE), format!("a.pcap: too many open files; {DESCRIPTOR_REMEDY}"));
        assert_eq!(explained(ENFILE), format!("a.pcap: too many open files; {SYSTEM_REMEDY}"));
        assert!(explained(2).ends_with("; check the path"));
    }
}
