//! One message on each line of a pair of byte streams.

use std::io;

use bytes::Bytes;
use http::{Extensions, StatusCode};
use mcp_edge_layers::{Principal, Refusal, wire::RawObject};
#[cfg(target_os = "linux")]
use tokio::net::unix::pipe;
use tokio::{
    io::{
        AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt,
        BufReader,
    },
    sync::mpsc::Receiver,
    task::JoinSet,
    time::sleep,
};

use tokio_util::sync::CancellationToken;

use super::{
    conversation::{BACKLOG, Conversation, GRACE_PERIOD},
    http::McpService,
};

const MAX_LINE_SIZE: usize = 16 << 20;
const BUFFER_SIZE: usize = 64 << 10;

impl McpService {
    /// Serves one client of either era on standard input and output, until the input ends.
    ///
    /// Nothing else may write to standard output. [`Stdio`] gives the client a principal, or other streams.
    pub async fn serve_stdio(self) -> io::Result<()> {
        Stdio::new(self).serve().await
    }
}

/// The stdio transport, with its settings.
///
/// ```
/// # #[tokio::main] async fn main() -> mcp_edge_service::Result<()> {
/// use mcp_edge_service::{Server, Stdio, layers::Principal};
///
/// let stdio = Stdio::new(Server::new("notes", "1.0.0").build()?).principal(Principal::new("owner"));
///
/// let mut output = Vec::new();
/// stdio.serve_on(&br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#[..], &mut output).await?;
/// assert_eq!(output, b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Stdio {
    service: McpService,
    extensions: Extensions,
}

impl Stdio {
    /// A transport whose client is anonymous.
    pub fn new(service: McpService) -> Self {
        Self {
            service,
            extensions: Extensions::new(),
        }
    }

    /// Who the client is. No credential comes over stdio: whoever starts the program is its user.
    pub fn principal(mut self, principal: Principal) -> Self {
        self.extensions.insert(principal);
        self
    }

    /// Serves standard input and output. When the input ends, it returns once no call has finished for five seconds.
    pub async fn serve(self) -> io::Result<()> {
        // As a task, since waking the future of `main` costs a system call.
        let mut task = JoinSet::new();
        #[cfg(target_os = "linux")]
        if let Some((input, output)) = reopened_pipes() {
            task.spawn(self.serve_on(input, output));
            return task.join_all().await.into_iter().collect();
        }
        task.spawn(self.serve_on(tokio::io::stdin(), tokio::io::stdout()));
        task.join_all().await.into_iter().collect()
    }

    /// The same on any pair of streams, such as the halves of a socket.
    pub async fn serve_on(
        self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (conversation, frames) = Conversation::new(&self.service, self.extensions);
        let input = BufReader::with_capacity(BUFFER_SIZE, input);
        let has_ended = CancellationToken::new();
        let reading = async {
            let _ended = has_ended.drop_guard_ref();
            read(input, conversation, &self.service.0.drain).await
        };
        match tokio::try_join!(reading, write(frames, output, &has_ended)) {
            // A client that has left is no failure of the server.
            Err(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

/// tokio's standard streams hand each read and write to another thread, which triples the cost of a small call. Pipes
/// can be polled, and opening them anew leaves them blocking for any child that inherits them.
#[cfg(target_os = "linux")]
fn reopened_pipes() -> Option<(pipe::Receiver, pipe::Sender)> {
    let [input, output] = ["/proc/self/fd/0", "/proc/self/fd/1"].map(|path| {
        // A named pipe that is opened after its writer has left never reports its end.
        std::fs::read_link(path)
            .ok()?
            .to_str()?
            .starts_with("pipe:")
            .then_some(path)
    });
    let options = pipe::OpenOptions::new();
    options
        .open_receiver(input?)
        .ok()
        .zip(options.open_sender(output?).ok())
}

async fn read(
    mut input: impl AsyncBufRead + Unpin,
    mut conversation: Conversation,
    drain: &CancellationToken,
) -> io::Result<()> {
    while let Some(mut line) = drain
        .run_until_cancelled(next_line(&mut input))
        .await
        .transpose()?
        .flatten()
    {
        conversation.has_capacity().await;
        if is_cut(&line) {
            let id = id_before_params(&line);
            while is_cut(&line) {
                line = next_line(&mut input).await?.unwrap_or_default();
            }
            let message = format!(
                "The line is longer than the limit of {MAX_LINE_SIZE} bytes. Send less in one call."
            );
            conversation
                .refuse(
                    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message).answering(id.as_deref()),
                )
                .await;
            continue;
        }
        let message = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        if !message.is_empty() {
            conversation.receive(line.slice_ref(message)).await;
        }
    }
    conversation.close().await;
    Ok(())
}

async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Bytes>> {
    let mut line = Vec::new();
    input
        .take(MAX_LINE_SIZE as u64 + 1)
        .read_until(b'\n', &mut line)
        .await?;
    Ok((!line.is_empty()).then(|| line.into()))
}

fn is_cut(line: &[u8]) -> bool {
    line.len() > MAX_LINE_SIZE && !line.ends_with(b"\n")
}

/// The id of a message that is too long to parse, if it comes early.
fn id_before_params(line: &[u8]) -> Option<String> {
    let start = &line[..memchr::memmem::find(line.get(..1024)?, br#""params""#)?];
    let message = format!(r#"{}"params":0}}"#, str::from_utf8(start).ok()?);
    RawObject::parse(&message)?.get("id").map(String::from)
}

/// Frames that are ready together go out in one write.
async fn write(
    mut frames: Receiver<Bytes>,
    mut output: impl AsyncWrite + Unpin,
    has_ended: &CancellationToken,
) -> io::Result<()> {
    let mut ready = Vec::new();
    while frames.recv_many(&mut ready, BACKLOG).await > 0 {
        let mut lines = Vec::with_capacity(ready.iter().map(|frame| frame.len() + 1).sum());
        for frame in ready.drain(..) {
            let start = lines.len();
            lines.extend_from_slice(&frame);
            // In JSON a line break can only be white space.
            memchr::memchr2_iter(b'\n', b'\r', &frame).for_each(|at| lines[start + at] = b' ');
            lines.push(b'\n');
        }
        for piece in lines.chunks(BUFFER_SIZE) {
            tokio::select! {
                biased;
                written = output.write_all(piece) => written?,
                () = async { has_ended.cancelled().await; sleep(GRACE_PERIOD).await } => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "the client has stopped reading its responses"));
                }
            }
        }
        output.flush().await?;
    }
    Ok(())
}
