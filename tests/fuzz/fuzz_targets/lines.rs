//! The reader of a child's output gives each line once, whatever its length.
#![no_main]
#![allow(dead_code, reason = "a binary has no API, so its files are included")]

#[path = "../../../bin/src/config"]
mod config {
    pub(crate) mod redaction;
}

#[path = "../../../bin/src/backend"]
mod backend {
    pub mod upstream {
        pub mod sink {
            pub const MAX_LOGGED_SIZE: usize = 16;
            pub const OUTPUT_TARGET: &str = "child";

            pub fn loggable(_: &[u8]) -> String {
                String::new()
            }
        }

        pub mod duplex {
            mod lines;

            use self::lines::{Line, Lines, as_line};

            pub async fn read(output: &[u8], limit: usize) {
                let mut lines = Lines::new(output, limit);
                for expected in output.split_inclusive(|&byte| byte == b'\n') {
                    match lines.next(async {}).await.expect("a line is missing") {
                        Line::Whole(line) => assert!(line == expected && line.len() <= limit + 1),
                        Line::TooLong { start, end } => {
                            assert!(
                                expected.len() > limit
                                    && expected.starts_with(&start)
                                    && expected.ends_with(&end)
                            );
                        }
                    }
                }
                assert!(lines.next(async {}).await.is_none());
                let line = as_line(String::from_utf8_lossy(output).into());
                assert_eq!(
                    line.iter().position(|byte| b"\r\n".contains(byte)),
                    Some(line.len() - 1)
                );
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [limit, output @ ..] = input {
        mcp_edge_fuzz::block_on(backend::upstream::duplex::read(
            output,
            usize::from(*limit) + 1,
        ));
    }
});
