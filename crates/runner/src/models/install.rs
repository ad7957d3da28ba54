//! Agents' programs, installed once under `$SEALRUN_HOME/agents`.
//!
//! An installation is made as `NAME.partial` by whoever holds `NAME.lock`, and renamed when it is whole. It never changes
//! after that. A process that uses one holds a shared lock on its record, which keeps `gc` away.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sealrun_host::{Deadline, Lock, LockMode};
use sealrun_record::{FORMAT, read_json, write_json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Definition;
use super::definition::fill;
use super::runtime::copy_program;
use super::tools::{Tools, installation_error};
use crate::digests::digest;
use crate::engine::Staged;
use crate::{Engine, Error, Event, Observer};

const RECORD: &str = "installed.json";
const REGISTRY_HINT: &str = "check the version, and that your package manager reaches its registry";
/// A wait for another process is mentioned once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_millis(500);

/// `installed.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Installation {
    format: u32,
    pub name: String,
    pub version: String,
    /// As they were asked for.
    pub packages: Vec<String>,
    /// Such as `node v20.20.2`.
    pub runtime: Option<String>,
    pub bytes: u64,
    #[serde(skip_deserializing)]
    pub dir: PathBuf,
    #[serde(skip)]
    _in_use: Option<Arc<Lock>>,
}

impl Installation {
    fn read(dir: &Path) -> Result<Self, Error> {
        Ok(Self { dir: dir.into(), ..read_json(&dir.join(RECORD))? })
    }
}

impl Engine {
    /// Installs a program for images with glibc or with musl, unless that has been done. `None` if the definition has
    /// nothing to install.
    pub fn install(
        &self,
        definition: &Definition,
        musl: bool,
        observe: Observer<'_>,
    ) -> Result<Option<Installation>, Error> {
        let own = definition.folder.as_deref().map(|dir| self.stage(dir)).transpose()?;
        self.install_staged(definition, own.as_ref(), musl, observe)
    }

    pub(super) fn install_staged(
        &self,
        definition: &Definition,
        own: Option<&Staged>,
        musl: bool,
        observe: Observer<'_>,
    ) -> Result<Option<Installation>, Error> {
        let expand = |packages: &[String]| -> Vec<String> {
            let filled = |package: &String| fill(package, &definition.platform(musl)).expect("it has been checked");
            packages.iter().map(filled).collect()
        };
        let (npm, pypi) = (expand(&definition.install.npm), expand(&definition.install.pypi));
        let (runtime, programs) = (definition.install.runtime, &definition.install.programs);
        if npm.is_empty() && programs.is_empty() && runtime.is_none() && own.is_none() {
            return Ok(None);
        }
        let key = digest(&json!([npm, pypi, programs, runtime, own.map(|own| &own.digest), std::env::consts::ARCH]));
        let top = self.home.join("agents");
        fs::create_dir_all(&top).map_err(Error::io("make", &top))?;
        let name = format!("{}-{}-{}", definition.name, definition.version, &key[key.len() - 12..]);
        let dir = top.canonicalize().map_err(Error::io("find", &top))?.join(name);
        let say = |line: &str| observe(Event::Install { agent: &definition.name, line });

        let _claim = self.claim(&dir, &say)?;
        if !dir.join(RECORD).exists() {
            let partial = beside(&dir, "partial");
            let order = Order { definition, npm, pypi, own };
            let tools = Tools { workdir: self.temporary(), cancel: &self.cancel };
            let _ = (fs::remove_dir_all(&partial), fs::remove_dir_all(&dir));
            order.fill(&partial, &tools, &say).inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
            let publish = || {
                sealrun_image::sync_file_system(&partial)?;
                fs::rename(&partial, &dir)
            };
            publish().map_err(Error::io("write", &dir))?;
        }
        let in_use = Lock::wait(&dir.join(RECORD), LockMode::Shared, Deadline::never());
        let in_use = Some(Arc::new(in_use.map_err(installation_error)?));
        Ok(Some(Installation { _in_use: in_use, ..Installation::read(&dir)? }))
    }

    /// Waits until nobody else is making or removing an installation.
    fn claim(&self, dir: &Path, say: &dyn Fn(&str)) -> Result<Lock, Error> {
        let file = beside(dir, "lock");
        if let Ok(lock) = Lock::wait(&file, LockMode::Exclusive, Deadline::after(QUIET_WAIT)) {
            return Ok(lock);
        }
        say("waiting for another sealrun to install it");
        let cancelled = || self.is_cancelled();
        Lock::wait(&file, LockMode::Exclusive, Deadline::never().or_when(&cancelled)).map_err(installation_error)
    }
}

fn beside(dir: &Path, ending: &str) -> PathBuf {
    dir.with_added_extension(ending)
}

struct Order<'a> {
    definition: &'a Definition,
    npm: Vec<String>,
    pypi: Vec<String>,
    own: Option<&'a Staged>,
}

impl Order<'_> {
    /// No package's own code runs on the host: npm skips scripts, and pip takes only wheels.
    fn fill(self, dir: &Path, tools: &Tools<'_>, say: &dyn Fn(&str)) -> Result<(), Error> {
        let Self { definition, npm, pypi, own } = self;
        fs::create_dir(&tools.workdir).map_err(Error::io("make", &tools.workdir))?;
        match own {
            Some(own) => drop(sealrun_task::stage(&own.dir, dir)?),
            None => fs::create_dir(dir).map_err(Error::io("make", dir))?,
        }
        definition.install.programs.iter().try_for_each(|name| copy_program(name, tools, dir))?;
        let runtime = definition.install.runtime.map(|runtime| {
            say(&format!("copying this machine's {}", runtime.name()));
            runtime.copy(tools, dir)
        });
        let runtime = runtime.transpose()?;
        if !npm.is_empty() {
            say(&format!("installing {} with npm, once", npm.join(" ")));
            let mut command = tools.command("npm")?;
            command.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]);
            // npm holds a build for musl against the host's C library, and an old node against a package that needs it.
            command.arg(if runtime.is_some() { "--engine-strict" } else { "--force" });
            tools.output(command.args(["--loglevel=error", "--prefix"]).arg(dir).args(&npm), REGISTRY_HINT)?;
        }
        if let Some(runtime) = runtime.as_ref().filter(|_| !pypi.is_empty()) {
            say(&format!("installing {} with pip, once", pypi.join(" ")));
            let mut command = tools.command("python3")?;
            command.args(["-m", "pip", "install", "--quiet", "--no-input", "--only-binary=:all:", "--upgrade"]);
            command.env("PIP_REQUIRE_VIRTUALENV", "false").env("PIP_USER", "false");
            let hint = format!("{REGISTRY_HINT}; pip comes with `sudo apt-get install python3-pip`");
            tools.output(command.arg("--target").arg(&runtime.packages).args(&pypi), &hint)?;
        }
        runtime.as_ref().map(|runtime| runtime.finish(tools, dir)).transpose()?;
        let installation = Installation {
            format: FORMAT,
            name: definition.name.clone(),
            version: definition.version.clone(),
            packages: [npm, pypi].concat(),
            runtime: runtime.map(|runtime| runtime.version),
            bytes: open_to_all(dir).map_err(Error::io("write", dir))?,
            dir: PathBuf::from("."),
            _in_use: None,
        };
        Ok(write_json(&dir.join(RECORD), &installation)?)
    }
}

/// Lets any user of a sandbox read a tree, whatever the umask was. Returns its size.
fn open_to_all(path: &Path) -> io::Result<u64> {
    let found = path.symlink_metadata()?;
    if found.is_symlink() {
        return Ok(0);
    }
    let runs = found.is_dir() || found.permissions().mode() & 0o100 != 0;
    fs::set_permissions(path, PermissionsExt::from_mode(if runs { 0o755 } else { 0o644 }))?;
    if found.is_dir() { fs::read_dir(path)?.map(|entry| open_to_all(&entry?.path())).sum() } else { Ok(found.len()) }
}

/// The folders under `agents`, sorted, each with whether it is whole.
fn folders(home: &Path) -> Vec<(PathBuf, bool)> {
    let entries = fs::read_dir(home.join("agents")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    let is_whole = |dir: &Path| dir.extension().is_none_or(|ending| ending != "partial");
    folders.into_iter().map(|dir| (dir.clone(), is_whole(&dir))).collect()
}

pub fn installations(home: &Path) -> Vec<Installation> {
    folders(home).iter().filter(|(_, is_whole)| *is_whole).filter_map(|(dir, _)| Installation::read(dir).ok()).collect()
}

/// Removes what interrupted installations left, and with `all` each installation that is not in use. Returns how many
/// whole ones went, and the bytes freed.
pub fn remove_installations(home: &Path, all: bool) -> (usize, u64) {
    let (mut count, mut bytes) = (0, 0);
    for (dir, is_whole) in folders(home).into_iter().filter(|(_, is_whole)| all || !is_whole) {
        let finished = if is_whole { dir.clone() } else { dir.with_extension("") };
        let Ok(Some(_claim)) = Lock::attempt(&beside(&finished, "lock"), LockMode::Exclusive) else { continue };
        let record = dir.join(RECORD);
        if record.exists() && !matches!(Lock::attempt(&record, LockMode::Exclusive), Ok(Some(_))) {
            continue;
        }
        let size = open_to_all(&dir).unwrap_or(0);
        // With its record gone first, what a kill leaves of it is not taken for whole.
        let _ = fs::remove_file(record);
        if fs::remove_dir_all(&dir).is_ok() {
            (count, bytes) = (count + usize::from(is_whole), bytes + size);
        }
    }
    (count, bytes)
}
