//! A child and its process group.

use std::{
    io::Read,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::settings::{ProcessEnvironment, StdioSettings};

/// How long a child has to exit after its input is closed, and then after SIGTERM.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Process<C> {
    pub(super) control: C,
    pub(super) stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub(super) stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) stderr: Box<dyn AsyncRead + Send + Unpin>,
}

/// What a supervisor needs of a process, besides its streams.
pub(super) trait Control: Send + 'static {
    fn exited(&mut self) -> impl Future<Output = Option<ExitStatus>> + Send;

    /// How many bytes have been written to its input that it has not read.
    fn unread_input(&self) -> u64;

    /// Ends the process, whose input has been dropped.
    fn end(self) -> impl Future<Output = ()> + Send;
}

/// Dropping it kills the child and all that the child started.
pub(super) struct Group {
    leader: Child,
    id: Pid,
    /// A second handle to the child's input, which the child sees close only once this is gone too.
    input: Option<OwnedFd>,
}

/// The name under which this program runs between a spawn and the child's own program.
const LAUNCHER: &str = "mcp-edge-launch";

/// If this process was spawned to become a child, it does that and does not return.
///
/// It makes the two system calls that no safe API makes between a fork and its exec.
pub(crate) fn exec_child_if_launcher() -> anyhow::Result<()> {
    let mut arguments = std::env::args_os();
    let (true, Some(program)) = (
        arguments.next().is_some_and(|name| name == LAUNCHER),
        arguments.next(),
    ) else {
        return Ok(());
    };
    // With no terminal, a child that prompts for a password fails where it would freeze.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let error = std::process::Command::new(&program).args(arguments).exec();
    anyhow::bail!("cannot start {program:?}: {error}")
}

/// The launcher's exec fails too late to stop our start, so its usual failures are found here.
pub(super) fn check_runnable(
    settings: &StdioSettings,
    personal: &ProcessEnvironment,
) -> anyhow::Result<()> {
    let path = personal
        .variables
        .iter()
        .chain(&settings.common.variables)
        .find(|(name, _)| name == "PATH");
    let path = path
        .map(|(_, path)| path.into())
        .or_else(|| std::env::var_os("PATH"));
    let directory = personal
        .directory
        .as_deref()
        .or(settings.common.directory.as_deref());
    let directory = std::path::absolute(directory.unwrap_or(Path::new(".")))?;
    anyhow::ensure!(
        directory.is_dir(),
        "No such directory as its cwd, {}",
        directory.display()
    );
    let program = which::which_in(
        &settings.command[0],
        path.or(Some("/usr/bin:/bin".into())),
        &directory,
    );
    let program = program.map_err(|_| anyhow::anyhow!("No such file, or it is not executable"))?;
    let mut start = Vec::new();
    _ = std::fs::File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    if let Some(line) = String::from_utf8_lossy(&start).strip_prefix("#!") {
        let interpreter = line
            .trim_start_matches([' ', '\t'])
            .split([' ', '\t', '\n'])
            .next()
            .unwrap_or_default();
        anyhow::ensure!(
            std::fs::exists(directory.join(interpreter))?,
            "No such file as its interpreter, {interpreter:?}"
        );
    }
    Ok(())
}

impl Process<Group> {
    pub(super) fn spawn(
        settings: &StdioSettings,
        personal: &ProcessEnvironment,
    ) -> anyhow::Result<Self> {
        check_runnable(settings, personal)?;
        // The link works after an upgrade has replaced the file, but under valgrind it leads to valgrind.
        let launcher = std::env::current_exe().ok().filter(|path| path.exists());
        let mut command = Command::new(launcher.unwrap_or_else(|| "/proc/self/exe".into()));
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| settings.inherited.contains(name)));
        for ProcessEnvironment {
            variables,
            directory,
        } in [&settings.common, personal]
        {
            command.envs(variables.iter().cloned());
            if let Some(directory) = directory {
                command.current_dir(directory);
            }
        }
        command
            .arg0(LAUNCHER)
            .args(&settings.command)
            .kill_on_drop(true);
        let mut leader = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let id = leader
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(id), Some(stdin), Some(stdout), Some(stderr)) = (
            id,
            leader.stdin.take(),
            leader.stdout.take(),
            leader.stderr.take(),
        ) else {
            unreachable!("a new child has its id and its pipes")
        };
        let control = Group {
            leader,
            id,
            input: stdin.as_fd().try_clone_to_owned().ok(),
        };
        Ok(Self {
            control,
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
        })
    }
}

impl Group {
    pub(super) fn id(&self) -> i32 {
        self.id.as_raw_pid()
    }
}

impl Control for Group {
    async fn exited(&mut self) -> Option<ExitStatus> {
        self.leader.wait().await.ok()
    }

    fn unread_input(&self) -> u64 {
        self.input
            .as_ref()
            .and_then(|input| rustix::io::ioctl_fionread(input).ok())
            .unwrap_or(0)
    }

    /// In the order that the specification asks for.
    async fn end(mut self) {
        self.input = None;
        _ = timeout(EXIT_GRACE_PERIOD, self.exited()).await;
        for signal in [Signal::TERM, Signal::KILL] {
            // An error only means that the group is gone already.
            _ = kill_process_group(self.id, signal);
            // A launcher such as `npx` may exit at once, while the server beneath it still cleans up.
            let emptied = async {
                self.exited().await;
                while test_kill_process_group(self.id).is_ok() {
                    sleep(Duration::from_millis(20)).await;
                }
            };
            _ = timeout(EXIT_GRACE_PERIOD, emptied).await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        _ = kill_process_group(self.id, Signal::KILL);
    }
}
