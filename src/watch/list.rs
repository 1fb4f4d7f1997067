//! The file of `--appliances`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use rocetap_control::{read_text, with_unix_lines};

use super::address::Address;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct Listed {
    pub address: Address,
    pub token_file: Option<PathBuf>,
}

/// Paths in it count from its own directory, and `#` begins a comment.
pub fn read(path: &Path) -> Result<Vec<Listed>> {
    let text = read_text(path, MAX_FILE_BYTES).with_context(|| path.display().to_string())?;
    let text = with_unix_lines(&text);
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
    let listed = |(line, number): (&str, usize)| {
        let (address, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let place = format!("{}: line {number}", path.display());
        let address = address.parse().map_err(Error::msg).context(place.clone())?;
        let token_file = (!rest.is_empty()).then(|| path.with_file_name("").join(rest.trim_start()));
        ensure!(
            token_file.as_deref().is_none_or(Path::exists),
            "{place}: there is no token file {:?}; write one appliance on each line",
            rest.trim_start()
        );
        Ok(Listed { address, token_file })
    };
    let all = lines.filter(|(line, _)| !line.is_empty()).map(listed).collect::<Result<Vec<_>>>()?;
    ensure!(!all.is_empty(), "{} lists no appliance; write one on each line", path.display());
    Ok(all)
}
