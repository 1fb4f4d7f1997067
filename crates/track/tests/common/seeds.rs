//! The seeds of a test that draws its inputs.

/// `ROCETAP_SEEDS` gives their number, or their range as in `37..38`.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    let text = std::env::var("ROCETAP_SEEDS").unwrap_or(default.to_string());
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}
