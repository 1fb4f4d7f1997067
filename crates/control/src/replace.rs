//! Replaces a file in one step, and clears what a kill left of such a step.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const RANDOM_LEN: usize = 6;
const SUFFIX: &str = ".rocetap-tmp";

/// The directory of the temporary files for `path`, and how their names begin.
fn place(path: &Path) -> io::Result<(PathBuf, OsString)> {
    let path = std::path::absolute(path)?;
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    Ok((directory.into(), [".".as_ref(), name, ".".as_ref()].into_iter().collect()))
}

/// A crash or a full disk leaves the old file or the new one, never part of either. The permissions stay.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (directory, prefix) = place(path)?;
    fs::create_dir_all(&directory)?;
    let mut file = tempfile::Builder::new()
        .prefix(&prefix)
        .rand_bytes(RANDOM_LEN)
        .suffix(SUFFIX)
        .tempfile_in(&directory)?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    // The rename has happened, so the change stands even where a directory cannot be synced.
    let _ = File::open(directory).and_then(|directory| directory.sync_all());
    Ok(())
}

/// Removes the temporary files of [`replace_file`] for `path`, and no others: the directory may be shared.
pub fn clear_unfinished(path: &Path) {
    let Ok((directory, prefix)) = place(path) else { return };
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let random =
            name.as_bytes().strip_prefix(prefix.as_bytes()).and_then(|it| it.strip_suffix(SUFFIX.as_bytes()));
        if random.is_some_and(|random| random.len() == RANDOM_LEN)
            && let Err(error) = fs::remove_file(entry.path())
        {
            tracing::warn!("cannot remove the unfinished file {}: {error}", entry.path().display());
        }
    }
}
