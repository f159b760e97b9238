use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{watcher::Watcher, *};
use crate::{
    authenticate::{Verification, Verifier},
    identity::{ApiKey, Principal, Quota, Revocation},
};

/// Files like this one are in use, so it must stay readable.
const VERSION_1: &str = include_str!("version-1.json");

fn scratch() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("keys.json");
    (directory, path)
}

fn verify(keys: &ApiKeys, header: &str) -> Verification {
    keys.verify(&header.parse().unwrap())
}

fn get_principal(keys: &ApiKeys, key: &ApiKey) -> Principal {
    match verify(keys, key.to_header_value().to_str().unwrap()) {
        Verification::Verified(principal) => principal,
        other => panic!("expected Verified, got {other:?}"),
    }
}

fn accepts(keys: &ApiKeys, key: &ApiKey) -> bool {
    matches!(
        verify(keys, key.to_header_value().to_str().unwrap()),
        Verification::Verified(_)
    )
}

#[test]
fn a_version_1_file_verifies_its_key_in_every_form() {
    let (_directory, path) = scratch();
    fs::write(
        &path,
        format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")),
    )
    .unwrap();
    let keys = ApiKeys::load(&path).unwrap();
    let secret = "0123456789abcdef".repeat(4);
    let expected = Principal::new("key:ci")
        .with_scopes(["read"])
        .with_quota(Quota::per_minute(5));
    for header in [
        format!("ApiKey acme:{secret}"),
        format!("Bearer acme:{}", secret.to_uppercase()),
    ] {
        assert!(
            matches!(verify(&keys, &header), Verification::Verified(principal) if principal == expected)
        );
    }
    for header in [
        format!("ApiKey other:{secret}"),
        format!("Bearer acme:{}", "0".repeat(64)),
    ] {
        assert!(matches!(verify(&keys, &header), Verification::Declined(_)));
    }
    assert!(matches!(
        verify(&keys, "Bearer a.b.c"),
        Verification::Unrecognized
    ));
}

#[test]
fn a_file_that_the_first_release_wrote_opens_whole_and_rotates() {
    let ((_directory, path), released) = (scratch(), include_str!("released-0.1.0.json"));
    fs::write(&path, released).unwrap();
    let file = KeyFile::new(&path);
    let [ci, alice] = [
        "acme:35e3e5f951a8726a0d2e3dafaf4deafa3c14321d79d062933497ae0214eac40b",
        "alice@example.com:9993e96fd526e0148bcb7d3efd8c8316312813601cd5b89c745006cb0166d700",
    ]
    .map(|key| key.parse::<ApiKey>().unwrap());
    assert_rewrite_keeps_every_field(&path);

    let before = file.list().unwrap()[0].principal();
    assert_eq!(
        before,
        Principal::new("key:ci")
            .with_scopes(["read", "write"])
            .with_quota(Quota::per_minute(5))
    );
    let rotated = file.rotate("ci", Duration::from_secs(3600), None).unwrap();
    let (after, keys) = (
        file.list().unwrap()[0].principal(),
        ApiKeys::load(&path).unwrap(),
    );
    assert_eq!((&after, after.owner()), (&before, before.owner()));
    assert!([ci, alice, rotated].iter().all(|key| accepts(&keys, key)));
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn assert_rewrite_keeps_every_field(path: &Path) {
    let expected =
        json!({"version": 3, "keys": read_json(path)["keys"], "revoked_names": ["temporary"]});
    let file = KeyFile::new(path);
    file.create(NewKey::new("temporary")).unwrap();
    file.revoke("temporary").unwrap();
    assert_eq!(read_json(path), expected);
}

#[test]
fn opens_a_version_2_file_with_every_field() {
    let (_directory, path) = scratch();
    fs::write(&path, include_str!("version-2.json")).unwrap();
    for _ in 0..2 {
        let keys = ApiKeys::load(&path).unwrap();
        let rotated_secrets = [
            (
                "61334d5c502b06724da816ac1826c32fabb0b1633adbbcf346d429fd25514684",
                4_391_417_191,
            ),
            (
                "e6adefddc07ff7b181e3b494fe745acba06870a634b9fe31664a8bbb7b825185",
                4_953_017_191,
            ),
        ];
        for (secret, expires) in rotated_secrets {
            let principal = get_principal(&keys, &format!("acme:{secret}").parse().unwrap());
            let expected = Principal::new("key:ci")
                .with_scopes(["read", "write"])
                .with_quota(Quota::per_minute(5));
            assert_eq!(principal, expected);
            assert_eq!(principal.owner(), "24:fc333df9d685c5d2ba6f4803:key:ci");
            assert_eq!(
                principal.expiry(),
                Some(UNIX_EPOCH + Duration::from_secs(expires))
            );
        }
        let key = "alex:d4ae36f456e000eff63a49320104efaa3a71ef5459ecfb906ca49e878cfc5226"
            .parse()
            .unwrap();
        assert_eq!(get_principal(&keys, &key), Principal::new("key:alex"));
        let listed = KeyFile::new(&path).list().unwrap();
        assert_eq!(
            Vec::from_iter(listed.iter().map(|key| &key.name)),
            ["ci", "alice@example.com", "Alex", "alex"]
        );
        if read_json(&path)["version"] == 2 {
            assert_rewrite_keeps_every_field(&path);
        }
    }
}

#[test]
fn rejects_a_revoked_name_in_any_case_unless_reuse_is_requested() {
    let (_directory, path) = scratch();
    let file = KeyFile::new(&path);
    file.create(NewKey::new("alex")).unwrap();
    assert_eq!(read_json(&path)["version"], 3);
    let first_owner = file.list().unwrap()[0].principal().owner().to_owned();
    file.rotate("alex", Duration::from_secs(60), None).unwrap();
    file.revoke("alex").unwrap();
    for name in ["alex", "ALEX"] {
        let error = file.create(NewKey::new(name)).unwrap_err().to_string();
        assert!(
            error.contains(r#""alex" belonged to a revoked key"#),
            "{error}"
        );
    }
    assert!(
        file.rotate("alex", Duration::ZERO, None)
            .unwrap_err()
            .to_string()
            .contains("no key has that name")
    );

    file.create(NewKey::new("alex").reuse_name()).unwrap();
    assert_ne!(file.list().unwrap()[0].principal().owner(), first_owner);
    file.revoke("alex").unwrap();
    assert_eq!(
        read_json(&path),
        json!({"version": 3, "keys": [], "revoked_names": ["alex"]})
    );
}

#[test]
fn rejects_the_name_of_an_existing_or_expired_key_in_any_case() {
    let (_directory, path) = scratch();
    let file = KeyFile::new(&path);
    file.create(NewKey::new("alex")).unwrap();
    file.create(NewKey::new("expired").expires_in(Duration::ZERO))
        .unwrap();
    for name in ["Alex", "expired", "Expired"] {
        let error = file
            .create(NewKey::new(name).reuse_name())
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(&format!("a key is named {:?} already", name.to_lowercase())),
            "{error}"
        );
    }
}

#[test]
fn removes_the_temporary_files_of_an_interrupted_write_and_no_others() {
    let (directory, path) = scratch();
    fs::write(&path, VERSION_1).unwrap();
    let journal = json!([VERSION_1, "{}"]).to_string();
    let files = [
        ("keys.json.journal", &*journal),
        ("keys.json.journal.tmp", "[\""),
        (".tmpAbC123", &journal),
        (".tmpdEf456", VERSION_1),
        (".tmpOther1", include_str!("version-2.json")),
        ("keys.json.backup", VERSION_1),
    ];
    for (name, text) in files {
        fs::write(directory.path().join(name), text).unwrap();
    }
    // Even an update that fails removes them.
    KeyFile::new(&path).revoke("unknown").unwrap_err();
    let mut names = Vec::from_iter(
        fs::read_dir(directory.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name()),
    );
    names.sort();
    assert_eq!(names, [".tmpOther1", "keys.json", "keys.json.backup"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), VERSION_1);
}

#[test]
fn a_replaced_secret_does_not_outlive_its_key() {
    let (_directory, path) = scratch();
    let (file, hour) = (KeyFile::new(&path), Duration::from_secs(3600));
    let old = file.create(NewKey::new("ci")).unwrap();
    file.rotate("ci", 2 * hour, Some(hour)).unwrap();
    let verified = verify(
        &ApiKeys::load(&path).unwrap(),
        old.to_header_value().to_str().unwrap(),
    );
    let end = std::time::SystemTime::now() + hour;
    assert!(
        matches!(verified, Verification::Verified(principal) if principal.expiry().is_some_and(|it| it <= end))
    );
}

#[test]
fn the_file_is_private_and_holds_no_secret() {
    let (_directory, path) = scratch();
    let file = KeyFile::new(&path);
    let key = file.create(NewKey::new("a")).unwrap();
    assert!(
        !fs::read_to_string(&path)
            .unwrap()
            .contains(key.expose_secret())
    );
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o777,
        0o600
    );
    assert!(
        file.create(NewKey::new("a"))
            .unwrap_err()
            .to_string()
            .contains("already")
    );
    assert!(file.create(NewKey::new("b").org_id("x:y")).is_err() && file.revoke("b").is_err());
}

#[test]
fn a_file_that_cannot_be_read_is_neither_quoted_nor_overwritten() {
    let (_directory, path) = scratch();
    for (text, cause) in [
        (r#"{"version":4,"new":1}"#, "format version 4"),
        (r#"{"version":"s3cret"}"#, "line 1"),
    ] {
        fs::write(&path, text).unwrap();
        let error = KeyFile::new(&path)
            .create(NewKey::new("a"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause) && !error.contains("s3cret"),
            "{error}"
        );
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn concurrent_writers_lose_no_key() {
    let (_directory, path) = scratch();
    let file = &KeyFile::new(path);
    thread::scope(|scope| {
        for name in 0..16 {
            scope.spawn(move || file.create(NewKey::new(name.to_string())).unwrap());
        }
    });
    assert_eq!(file.list().unwrap().len(), 16);
}

#[test]
fn reloads_a_watched_file() {
    let wait_until = |holds: &dyn Fn() -> bool| {
        (0..500).any(|_| {
            thread::sleep(Duration::from_millis(10));
            holds()
        })
    };
    let (_directory, path) = scratch();
    let file = KeyFile::new(&path);
    let old = file.create(NewKey::new("old")).unwrap();
    let keys = ApiKeys::watch(&path).unwrap();
    let new = file.create(NewKey::new("new")).unwrap();
    file.revoke("old").unwrap();
    assert!(wait_until(&|| accepts(&keys, &new) && !accepts(&keys, &old)));

    fs::remove_file(&path).unwrap();
    let newest = file.create(NewKey::new("newest")).unwrap();
    assert!(wait_until(&|| accepts(&keys, &newest)));
}

fn create_watcher(path: &Path, grace_period: Duration) -> (Watcher, ApiKeys) {
    let watcher = Watcher::new(KeyFile::new(path), grace_period).unwrap();
    let keys = ApiKeys::from_state(Arc::clone(&watcher.state));
    (watcher, keys)
}

#[test]
fn an_invalid_file_is_an_outage_and_revokes_nothing() {
    type Corrupt = fn(&Path) -> std::io::Result<()>;
    let cases: [(Corrupt, &str); _] = [
        (|path| fs::remove_file(path), "os error 2"),
        (|path| fs::write(path, ""), "it is empty"),
        (
            |path| fs::write(path, r#"{"version": 3, "keys": [],}"#),
            "line 1 column 27",
        ),
        (
            |path| fs::write(path, r#"{"version": 99}"#),
            "format version 99",
        ),
        (
            |path| fs::remove_file(path).and_then(|()| fs::create_dir(path)),
            "not a regular file",
        ),
        // A link to itself is unreadable even for root.
        #[cfg(unix)]
        (
            |path| fs::remove_file(path).and_then(|()| std::os::unix::fs::symlink(path, path)),
            "symbolic links",
        ),
    ];
    for (corrupt, cause) in cases {
        let (_directory, path) = scratch();
        let key = KeyFile::new(&path).create(NewKey::new("ci")).unwrap();
        let valid_text = fs::read(&path).unwrap();
        let (mut watcher, keys) = create_watcher(&path, Duration::ZERO);
        let principal = get_principal(&keys, &key);

        corrupt(&path).unwrap();
        watcher.poll_file();
        let outage = keys.outage().unwrap().to_string();
        assert!(outage.contains(cause), "{outage}");
        for secret in [key.expose_secret(), &"0".repeat(64)] {
            assert!(matches!(
                verify(&keys, &format!("Bearer ci:{secret}")),
                Verification::Unavailable
            ));
        }
        assert!(matches!(
            verify(&keys, "Bearer a.b.c"),
            Verification::Unrecognized
        ));
        assert!(principal.suspension().unwrap().is_revoked());

        _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
        fs::write(&path, valid_text).unwrap();
        watcher.poll_file();
        assert_eq!(keys.outage(), None);
        assert!(
            !get_principal(&keys, &key)
                .suspension()
                .unwrap()
                .is_revoked()
        );
        let signals = [
            principal.revocation().unwrap(),
            principal.removal().unwrap(),
        ];
        assert_eq!(signals.map(Revocation::is_revoked), [false; 2]);

        // The signals from before the outage still fire, and a file without keys is valid.
        KeyFile::new(&path).revoke("ci").unwrap();
        watcher.poll_file();
        assert_eq!(signals.map(Revocation::is_revoked), [true; 2]);
        assert!(matches!(
            verify(&keys, key.to_header_value().to_str().unwrap()),
            Verification::Declined(_)
        ));
    }
}

#[test]
fn keeps_the_last_valid_keys_during_the_grace_period() {
    let (_directory, path) = scratch();
    let key = KeyFile::new(&path).create(NewKey::new("ci")).unwrap();
    let (mut watcher, keys) = create_watcher(&path, Duration::from_secs(3600));
    fs::write(&path, "").unwrap();
    watcher.poll_file();
    assert_eq!(keys.outage(), None);
    assert!(
        !get_principal(&keys, &key)
            .suspension()
            .unwrap()
            .is_revoked()
    );
}

#[test]
fn a_write_interrupted_at_any_byte_loses_no_key() {
    let (_directory, path) = scratch();
    let file = KeyFile::new(&path);
    let names = || {
        file.list()
            .unwrap()
            .into_iter()
            .map(|key| key.name)
            .collect::<Vec<_>>()
    };
    file.create(NewKey::new("a")).unwrap();
    file.create(NewKey::new("b")).unwrap();
    let both = fs::read_to_string(&path).unwrap();
    file.revoke("a").unwrap();
    let only_b = fs::read_to_string(&path).unwrap();
    let journal = path.with_added_extension("journal");

    for (old, new) in [(&both, &only_b), (&only_b, &both)] {
        fs::write(&journal, serde_json::to_vec(&(old, new)).unwrap()).unwrap();
        let padded = format!("{new:width$}", width = old.len());
        for cut in 0..=padded.len() {
            fs::write(
                &path,
                [&padded[..cut], old.get(cut..).unwrap_or_default()].concat(),
            )
            .unwrap();
            assert!(names() == ["a", "b"] || names() == ["b"], "{cut}");
        }
    }
    // The next writer repairs the file, and a manual edit wins over a stale journal.
    fs::write(&path, &both[..both.len() - 9]).unwrap();
    file.create(NewKey::new("c")).unwrap();
    assert!(names() == ["a", "b", "c"] && !journal.exists());
    fs::write(&journal, serde_json::to_vec(&(&only_b, &both)).unwrap()).unwrap();
    fs::write(&path, VERSION_1).unwrap();
    assert_eq!(names(), ["ci"]);
}

#[test]
fn a_held_lock_does_not_block_readers() {
    let (_directory, path) = scratch();
    fs::write(&path, VERSION_1).unwrap();
    let holder = fs::File::open(&path).unwrap();
    holder.lock().unwrap();
    assert!(!KeyFile::new(&path).list().unwrap().is_empty());
}
