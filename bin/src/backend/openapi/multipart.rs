//! A `multipart/form-data` body, as browsers write it.

use http::HeaderValue;
use mcp_edge_service::Error;

/// Each part's head and contents.
#[derive(Default)]
pub(super) struct Multipart {
    fields: Vec<(String, Vec<u8>)>,
    /// They go last, since a server that streams them wants the other fields first.
    files: Vec<(String, Vec<u8>)>,
}

impl Multipart {
    /// Returns the size of the part.
    pub(super) fn field(&mut self, name: &str, content_type: Option<&str>, text: &str) -> usize {
        let head = head(&format!("name=\"{}\"", escaped(name)), content_type);
        let size = head.len() + text.len();
        self.fields.push((head, text.into()));
        size
    }

    pub(super) fn file(
        &mut self,
        name: &str,
        file_name: &str,
        content_type: Option<&str>,
        bytes: Vec<u8>,
    ) -> usize {
        let content_type = content_type.or(mime_guess::from_path(file_name).first_raw());
        // A server may join the name to a directory.
        let file_name = file_name.rsplit(['/', '\\']).next().unwrap_or_default();
        let names = format!(
            "name=\"{}\"; filename=\"{}\"",
            escaped(name),
            escaped(file_name)
        );
        let head = head(&names, content_type.or(Some("application/octet-stream")));
        let size = head.len() + bytes.len();
        self.files.push((head, bytes));
        size
    }

    /// The body and its type. The boundary is random, so no argument can hold it.
    pub(super) fn finish(self) -> Result<(Vec<u8>, HeaderValue), Error> {
        let mut random = [0; 16];
        aws_lc_rs::rand::fill(&mut random)
            .map_err(|_| Error::failure("The system gives no random bytes."))?;
        let (boundary, mut body) = (format!("{:032x}", u128::from_le_bytes(random)), Vec::new());
        for (head, contents) in self.fields.iter().chain(&self.files) {
            for piece in [
                b"--",
                boundary.as_bytes(),
                head.as_bytes(),
                contents,
                b"\r\n",
            ] {
                body.extend_from_slice(piece);
            }
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        Ok((
            body,
            format!("multipart/form-data; boundary={boundary}")
                .parse()
                .expect("it is ASCII"),
        ))
    }
}

fn head(names: &str, content_type: Option<&str>) -> String {
    let content_type = content_type
        .map(|it| format!("Content-Type: {}\r\n", escaped(it)))
        .unwrap_or_default();
    format!("\r\nContent-Disposition: form-data; {names}\r\n{content_type}\r\n")
}

fn escaped(text: &str) -> String {
    text.replace('"', "%22")
        .replace('\\', "%5C")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}
