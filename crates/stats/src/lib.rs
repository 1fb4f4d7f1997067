//! Worker snapshots, their merging, findings and the report.
