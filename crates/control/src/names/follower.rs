//! Takes up a rewritten names file.
//!
//! It polls: one `stat` sees a rename, a write in place and a swap of symbolic links alike, also over NFS.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::Names;
use super::file::MAX_FILE_LEN;
use crate::{Store, read_text};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    /// The device and the inode.
    file: (u64, u64),
    len: u64,
    changed: (i64, i64),
    is_regular: bool,
}

impl Version {
    fn of(path: &Path) -> Option<Self> {
        let it = fs::metadata(path).ok()?;
        let (file, changed) = ((it.dev(), it.ino()), (it.ctime(), it.ctime_nsec()));
        Some(Self { file, len: it.len(), changed, is_regular: it.is_file() })
    }
}

/// Its versions are `None` for a file that is missing.
pub struct NamesFollower {
    seen: Option<Version>,
    /// Whether `seen` has been read.
    is_read: bool,
    /// The device and inode of the file that was read last.
    file_read: Option<(u64, u64)>,
    complaint: Option<String>,
}

impl NamesFollower {
    /// A file is read once it has stayed the same from one look to the next.
    pub const LOOK_EVERY: Duration = Duration::from_millis(750);

    pub fn new(store: &Store) -> Self {
        let seen = store.names_file().and_then(|path| Version::of(&path));
        // It can have changed since the store read it.
        Self { seen, is_read: false, file_read: seen.map(|version| version.file), complaint: None }
    }

    pub fn look(&mut self, store: &Store) {
        let Some(path) = store.names_file() else { return };
        let version = Version::of(&path);
        if std::mem::replace(&mut self.seen, version) != version {
            self.is_read = false;
            return;
        }
        // A pipe has given all that it had.
        if self.is_read || version.is_some_and(|version| !version.is_regular) {
            return;
        }
        let file = version.map(|version| version.file);
        let read = read(&path, &store.names(), file == self.file_read);
        if Version::of(&path) != version {
            return;
        }
        (self.is_read, self.file_read) = (true, file);
        store.set_names_stale(read.is_err());
        let complaint = match read {
            Ok((names, passed_over)) => {
                store.follow_names(&path, names);
                passed_over
            }
            Err(cause) => {
                Some(format!("the old names stay, because of the names file {}: {cause}", path.display()))
            }
        };
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::warn!("{complaint}");
        }
        self.complaint = complaint;
    }
}

fn read(path: &Path, old: &Names, is_in_place: bool) -> Result<(Names, Option<String>), String> {
    let text = read_text(path, MAX_FILE_LEN).map_err(|error| error.to_string())?;
    let (names, passed_over) = Names::read(&text)?;
    if names.is_empty() && !old.is_empty() {
        return Err("it names no address; to forget all names, send SIGHUP".to_owned());
    }
    if is_in_place && !text.ends_with(['\n', '\r']) && names.by_prefix.len() < old.by_prefix.len() {
        return Err(
            "it has lost rows and stops within a line; if it is complete, end its last line".to_owned()
        );
    }
    Ok((names, passed_over))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::path::PathBuf;

    use super::*;
    use crate::Configured;

    const FIRST: &str = "address,job\n10.0.0.1,first\n10.0.0.2,first\n";

    /// Laid out as Kubernetes mounts a ConfigMap.
    struct Mount {
        directory: tempfile::TempDir,
        store: Store,
        follower: NamesFollower,
    }

    impl Mount {
        fn new() -> Self {
            let directory = tempfile::tempdir().unwrap();
            let path = |name| directory.path().join(name);
            fs::create_dir(path("..1")).unwrap();
            fs::write(path("..1/names"), FIRST).unwrap();
            symlink("..1", path("..data")).and_then(|()| symlink("..data/names", path("names"))).unwrap();
            let store =
                Store::open(Configured { names_file: Some(path("names")), ..Configured::default() }).unwrap();
            Self { follower: NamesFollower::new(&store), store, directory }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.directory.path().join(name)
        }

        fn job_after(&mut self, looks: usize) -> String {
            (0..looks).for_each(|_| self.follower.look(&self.store));
            self.store.names().get("10.0.0.1".parse().unwrap()).unwrap().job.unwrap().to_owned()
        }
    }

    #[test]
    fn every_way_of_rewriting_is_taken_up_once_the_file_is_still() {
        let mut mount = Mount::new();
        fs::write(mount.path("names"), "address,job\n10.0.0.1,in place\n10.0.0.2,unended").unwrap();
        assert_eq!([mount.job_after(1), mount.job_after(1)], ["first", "in place"]);

        fs::create_dir(mount.path("..2")).unwrap();
        fs::write(mount.path("..2/names"), "address,job\n10.0.0.1,swapped").unwrap();
        symlink("..2", mount.path("..tmp")).unwrap();
        fs::rename(mount.path("..tmp"), mount.path("..data")).unwrap();
        assert_eq!(mount.job_after(2), "swapped");

        fs::write(mount.path("new"), "address,job\n10.0.0.1,renamed\n").unwrap();
        fs::rename(mount.path("new"), mount.path("names")).unwrap();
        assert_eq!(mount.job_after(2), "renamed");
    }

    #[test]
    fn an_unfinished_bad_or_missing_file_keeps_the_old_names() {
        let mut mount = Mount::new();
        for (text, cause) in [
            (Some(""), "no header"),
            (Some("address,job\n"), "names no address"),
            (Some("address,job\n10.0.0.1,sec"), "stops within a line"),
            (Some("address,job\n10.0.0.1,second\n10.0."), "line 3"),
            (None, "check the path"),
        ] {
            let path = mount.path("..1/names");
            text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
            assert_eq!(mount.job_after(3), "first");
            assert!(mount.follower.complaint.as_ref().unwrap().contains(cause), "{cause}");
        }
        fs::write(mount.path("..1/names"), FIRST.replace("first", "second")).unwrap();
        assert_eq!((mount.job_after(2), mount.follower.complaint), ("second".to_owned(), None));
    }
}
