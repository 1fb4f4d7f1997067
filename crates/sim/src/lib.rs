//! A seeded RoCE fabric that knows the right answers.

#![forbid(unsafe_code)]

mod build;
mod capsule;
pub mod load;

pub use build::{MAX_FRAME_LEN, host_address};
