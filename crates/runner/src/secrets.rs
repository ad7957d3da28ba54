//! Keeping the host's secrets out of results.
//!
//! A sandbox inherits nothing from the host's environment, so only a value that the task asks for with `${NAME}` can
//! get in. All of it is a secret when either of its names looks like one. Under any name, so is a password inside it.

use std::os::unix::fs::FileExt;
use std::path::Path;

use sealrun_record::names::{ARTIFACTS, ARTIFACTS_INDEX, CHANGES, CHANGES_INDEX};
use sealrun_record::{Outcome, TrialRecord};
use sealrun_task::{EnvValue, Task};

use crate::{Error, prepare};

const MARKS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH"];
/// A shorter value, such as `1` or `true`, would blank out ordinary text.
const MIN_BYTES: usize = 8;
const CHUNK_BYTES: usize = 1 << 20;

/// The texts to overwrite with asterisks, longest first.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} secrets", self.0.len())
    }
}

fn is_marked(name: &str) -> bool {
    MARKS.iter().any(|mark| name.to_uppercase().contains(mark))
}

impl Secrets {
    pub(crate) fn of(task: &Task, settings: &[prepare::Setting]) -> Self {
        let mut secrets = Self::default();
        let environments = prepare::environments(task).map(|environment| &environment.env);
        for (key, value) in environments.chain([&task.grader.env, &task.solution_env]).flat_map(|env| &env.0) {
            if let EnvValue::Host { name, .. } = value {
                secrets.add_variable(name, is_marked(key) || is_marked(name));
            }
        }
        for name in settings.iter().flat_map(|setting| &setting.composition).flat_map(|all| &all.host_variables) {
            secrets.add_variable(name, is_marked(name));
        }
        for server in &task.agent.mcp_servers {
            // A header takes a value from the host for no other reason than to keep it secret.
            let _ = server.resolve_headers(|name| std::env::var(name).ok().inspect(|value| secrets.add(value)));
        }
        secrets
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|secret| self.insert(secret.clone()));
    }

    fn add_variable(&mut self, name: &str, is_secret: bool) {
        let Ok(value) = std::env::var(name) else { return };
        if is_secret {
            self.add(&value);
        }
        self.add_passwords_in(&value);
    }

    /// Finds the password of a URL, and of a connection string such as `host=db password=x` or `Server=db;Pwd=x`.
    fn add_passwords_in(&mut self, value: &str) {
        // A URL's parser would change how the password is spelt, and refuses those of several hosts.
        if let Some((_, rest)) = value.split_once("://")
            && let Some((account, _)) = rest.rsplit_once('@')
            && let Some((_, password)) = account.split_once(':').filter(|(user, _)| !user.contains('/'))
            && !password.is_empty()
        {
            // With what stands around it, even a short one blanks out nothing else.
            self.insert(format!(":{password}@"));
            self.add(password);
            self.add(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
        for pair in value.split([' ', ';', '&', '?']) {
            if let Some((name, password)) = pair.split_once('=')
                && (is_marked(name) || name.eq_ignore_ascii_case("pwd"))
                && !password.is_empty()
            {
                self.insert(pair.into());
                self.add(password);
            }
        }
    }

    fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_BYTES {
            self.insert(secret.into());
            // A transcript has it as JSON spells it.
            let quoted = serde_json::Value::from(secret).to_string();
            self.insert(quoted[1..quoted.len() - 1].into());
        }
    }

    fn insert(&mut self, secret: String) {
        if !self.0.contains(&secret) {
            self.0.push(secret);
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    fn masked(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text: String, secret| text.replace(secret, &"*".repeat(secret.len())))
    }

    /// Masks the texts of a record that may quote a sandbox.
    pub(crate) fn mask_record(&self, record: &mut TrialRecord) {
        if self.is_empty() {
            return;
        }
        for note in &mut record.summary.notes.0 {
            note.text = self.masked(&note.text);
        }
        match &mut record.summary.outcome {
            Outcome::Graded(grade) => {
                grade.checks = grade.checks.iter().map(|(name, value)| (self.masked(name), *value)).collect();
            }
            Outcome::Errored(fault) => {
                fault.message = self.masked(&fault.message);
                fault.log = fault.log.as_deref().map(|log| self.masked(log));
            }
            Outcome::Cancelled => {}
        }
    }

    /// Masks the names and contents in a trial's folder. Returns whether that altered the agent's stored work.
    pub(crate) fn mask_folder(&self, trial: &Path) -> Result<bool, Error> {
        let mut altered = false;
        for name in [CHANGES, CHANGES_INDEX, ARTIFACTS, ARTIFACTS_INDEX] {
            altered |= self.mask_path(&trial.join(name))?;
        }
        self.mask_path(trial)?;
        Ok(altered)
    }

    /// A trial's folder holds no links. Returns whether anything was altered.
    fn mask_path(&self, path: &Path) -> Result<bool, Error> {
        if !path.is_dir() {
            return Ok(path.exists() && self.mask_file(path).map_err(Error::io("remove secrets from", path))?);
        }
        let mut altered = false;
        let entries = std::fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        for entry in entries.map_err(Error::io("read", path))? {
            altered |= self.mask_path(&entry.path())?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let mut clean = self.masked(&name);
            if clean != name {
                while path.join(&clean).exists() {
                    clean.push('*');
                }
                std::fs::rename(entry.path(), path.join(clean)).map_err(Error::io("remove secrets from", path))?;
                altered = true;
            }
        }
        Ok(altered)
    }

    /// Overwrites each secret with as many asterisks. Returns whether there was one.
    fn mask_file(&self, file: &Path) -> std::io::Result<bool> {
        let opened = std::fs::File::options().read(true).write(true).open(file)?;
        let mut window = vec![0; CHUNK_BYTES + self.0.first().map_or(0, String::len)];
        let mut offset = 0;
        let mut found = false;
        // A sparse file may be terabytes long, and its holes hold nothing.
        let next_data = |offset| match rustix::fs::seek(&opened, rustix::fs::SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => None,
            found => Some(found.unwrap_or(offset)),
        };
        while let Some(start) = next_data(offset)
            && let count @ 1.. = opened.read_at(&mut window, start)?
        {
            offset = start;
            for secret in &self.0 {
                for at in memchr::memmem::find_iter(&window[..count], secret) {
                    opened.write_all_at(&vec![b'*'; secret.len()], offset + at as u64)?;
                    found = true;
                }
            }
            offset += CHUNK_BYTES as u64;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_inside_a_value_of_any_name() {
        let table = [
            ("postgres://app:hunter2@db/shop", "postgres://app:hunter2@db/shop", "postgres://app*********db/shop"),
            ("postgres://app:hunter2@db/shop", "a hunter2 is no word", "a hunter2 is no word"),
            ("redis://:open%20sesame@cache", "said open sesame", "said ***********"),
            ("mongodb://a:long/secret@one:1,two:2/db", "long/secret", "***********"),
            ("host=db password=swordfish user=app", "swordfish for app", "********* for app"),
            ("jdbc:x://db?user=app&Pwd=abc", "app&Pwd=abc", "app&*******"),
            ("https://example.org:8443/a@b", "https://example.org/a", "https://example.org/a"),
        ];
        for (value, text, wanted) in table {
            let mut secrets = Secrets::default();
            secrets.add_passwords_in(value);
            assert_eq!(secrets.masked(text), wanted, "{value}");
        }
    }
}
