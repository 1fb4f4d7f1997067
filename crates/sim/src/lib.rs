//! A seeded RoCE fabric that knows the right answers.
