//! A thread that dies ends its process.

use std::process::Command;
use std::{env, thread};

use rocetap_watchdog::Heartbeat;

const INSIDE: &str = "ROCETAP_TEST_CHILD";

#[test]
fn a_panic_in_one_thread_is_published_and_then_ends_the_process() {
    if env::var_os(INSIDE).is_none() {
        let output =
            Command::new(env::current_exe().unwrap()).arg("--nocapture").env(INSIDE, "1").output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.code() == Some(1) && text.contains("a writer has failed: it panicked"),
            "{text}"
        );
        return;
    }
    let writer = thread::spawn(|| {
        let _heartbeat = Heartbeat::start("a writer");
        panic!("on purpose");
    });
    writer.join().unwrap_err();
    println!("{}", rocetap_watchdog::failure().unwrap());
    rocetap_watchdog::start().unwrap();
    loop {
        thread::park();
    }
}
