//! Changing a file in place, without losing it in a crash.
//!
//! A rename would be simpler, but it creates a new file with another owner and mode, which a bind mount or a hard link
//! never sees. So the old and new contents first go to a journal beside the file, from which an interrupted write is
//! recovered.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// The suffix of a journal that is still being written. Only the holder of the lock writes one, so its name is fixed.
const PARTIAL_SUFFIX: &str = ".tmp";

/// A file that this process has locked for a change.
pub(super) struct Update {
    file: File,
    journal: PathBuf,
    pub(super) contents: Vec<u8>,
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    // A stalled writer must not delay a revocation, and the journal covers a write in progress.
    _ = lock_within(Duration::from_millis(200), || file.try_lock_shared());
    let stored = read_all(&mut file)?;
    let journal = journal_of(path).and_then(fs::read).ok();
    Ok(journal
        .and_then(|journal| recover(&stored, &journal))
        .unwrap_or(stored))
}

impl Update {
    /// Opens and locks the file. A new file gets mode 0600. Recovers an interrupted write, and removes its files.
    pub(super) fn begin(path: &Path, may_create: bool) -> io::Result<Self> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options
            .read(true)
            .write(true)
            .create(may_create)
            .truncate(false)
            .open(path)?;
        lock_within(Duration::from_secs(30), || file.try_lock())?;
        let contents = read_all(&mut file)?;
        let mut update = Self {
            file,
            journal: journal_of(path)?,
            contents,
        };
        if let Ok(journal) = fs::read(&update.journal) {
            match recover(&update.contents, &journal) {
                Some(recovered) => update.overwrite(recovered)?,
                None => fs::remove_file(&update.journal)?,
            }
        }
        let mut partial_journal = update.journal.clone().into_os_string();
        partial_journal.push(PARTIAL_SUFFIX);
        match fs::remove_file(partial_journal) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(update),
        }
    }

    /// Removes the randomly named `.tmpXXXXXX` files that an interrupted write of format 1 or 2 left in the directory.
    ///
    /// Other programs use such names too, so a file is removed only if `is_copy` holds for its text.
    pub(super) fn remove_orphaned_copies(&self, is_copy: impl Fn(&str) -> bool) {
        let Ok(entries) = fs::read_dir(self.get_directory()) else {
            return;
        };
        // A journal holds the old and the new contents, both escaped.
        let max_size = 4 * self.contents.len() as u64 + (64 << 10);
        for entry in entries.flatten() {
            let file_name = entry.file_name();
            let suffix = file_name
                .to_str()
                .and_then(|name| name.strip_prefix(".tmp"))
                .unwrap_or_default();
            if suffix.len() == 6
                && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())
                && entry
                    .metadata()
                    .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= max_size)
                && fs::read_to_string(entry.path()).is_ok_and(|text| is_copy(&text))
            {
                // A copy that cannot be removed must not prevent a revocation.
                _ = fs::remove_file(entry.path());
            }
        }
    }

    fn get_directory(&self) -> &Path {
        self.journal.parent().unwrap_or(&self.journal)
    }

    pub(super) fn commit(mut self, contents: String) -> io::Result<()> {
        self.reserve(contents.len())?;
        let directory = self.get_directory();
        let mut journal = tempfile::Builder::new()
            .prefix(self.journal.file_name().unwrap_or_default())
            .rand_bytes(0)
            .suffix(PARTIAL_SUFFIX)
            .tempfile_in(directory)?;
        journal.write_all(&serde_json::to_vec(&(
            String::from_utf8_lossy(&self.contents),
            &contents,
        ))?)?;
        // Whoever reads the file must be able to read its journal.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let original = self.file.metadata()?;
            let chown = |owner| fchown(journal.as_file(), owner, Some(original.gid()));
            if chown(Some(original.uid())).or_else(|_| chown(None)).is_ok() {
                journal.as_file().set_permissions(original.permissions())?;
            }
        }
        journal.as_file().sync_all()?;
        journal.persist(&self.journal)?;
        #[cfg(unix)]
        File::open(directory)?.sync_all()?;
        self.overwrite(contents.into())
    }

    /// Grows the file with spaces, so that a full disk is detected before the old contents are overwritten.
    fn reserve(&mut self, length: usize) -> io::Result<()> {
        let old_length = self.contents.len();
        self.contents.resize(length.max(old_length), b' ');
        self.file.seek(io::SeekFrom::End(0))?;
        self.file.write_all(&self.contents[old_length..])
    }

    fn overwrite(&mut self, contents: Vec<u8>) -> io::Result<()> {
        // Pad to the old length, so that the file is valid JSON before it is truncated.
        let mut padded = contents.clone();
        padded.resize(contents.len().max(self.contents.len()), b' ');
        self.file.rewind()?;
        self.file.write_all(&padded)?;
        self.file.set_len(contents.len() as u64)?;
        self.file.sync_all()?;
        self.contents = contents;
        fs::remove_file(&self.journal)
    }
}

fn lock_within(limit: Duration, try_lock: impl Fn() -> Result<(), TryLockError>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < limit => {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another process keeps it locked"));
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn read_all(file: &mut File) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    file.read_to_end(&mut contents).map(|_| contents)
}

fn journal_of(path: &Path) -> io::Result<PathBuf> {
    Ok(fs::canonicalize(path)?.with_added_extension("journal"))
}

/// The journal's new contents, if `stored` is a torn write: a mix of the old and the new. `None` if the file is
/// unchanged or was edited since.
fn recover(stored: &[u8], journal: &[u8]) -> Option<Vec<u8>> {
    let (old, new): (String, String) = serde_json::from_slice(journal).ok()?;
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let is_from_either = |(at, &byte): (usize, &u8)| {
        byte == 0 || old.get(at) == Some(&byte) || *new.get(at).unwrap_or(&b' ') == byte
    };
    let is_torn = stored != old && stored.len() >= old.len().min(new.len());
    (is_torn && stored.iter().enumerate().all(is_from_either)).then(|| new.to_vec())
}
