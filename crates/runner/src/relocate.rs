//! Finding a run's tasks and scripts when its project has been moved or copied.
//!
//! `run.json` has absolute paths. In a copy of a project those still lead to the original, whose graders may be others.

use std::path::{Path, PathBuf};

use sealrun_record::Manifest;
use sealrun_record::names::MANIFEST;

use crate::{Error, Event, Observer};

/// If the run is not where it was, makes each path lead to what is now beside it.
pub(crate) fn relocate(manifest: &mut Manifest, run: &Path, observe: Observer<'_>) -> Result<(), Error> {
    let here = run.canonicalize().map_err(Error::io("find", run))?;
    if manifest.location.replace(here.clone()).is_some_and(|then| then == here) {
        return Ok(());
    }
    let follow = |path: &mut PathBuf, is_it: &dyn Fn(&Path) -> bool| {
        if let Some(found) = beside(&here, path, is_it) {
            observe(Event::Notice(&format!(
                "using {}, beside the run, in place of {}",
                found.display(),
                path.display()
            )));
            *path = found;
        }
    };
    let mut agents = vec![&mut manifest.agent];
    for arm in &mut manifest.arms {
        follow(&mut arm.dir, &|dir| dir.join("task.toml").is_file() || dir.join("instruction.md").is_file());
        agents.extend(&mut arm.agent);
    }
    let files = agents.into_iter().flat_map(|agent| [&mut agent.script, &mut agent.definition]);
    for file in files.chain([&mut manifest.spending.prices]).flatten() {
        follow(file, &Path::exists);
    }
    if let Some(source) = &mut manifest.regrade_of {
        follow(source, &|dir| dir != here && dir.join(MANIFEST).is_file());
    }
    Ok(())
}

/// The nearest folder above the run that holds the end of `path` is taken for the project. `None` if that holds `path`
/// itself, or if there is no such folder.
fn beside(run: &Path, path: &Path, is_it: &dyn Fn(&Path) -> bool) -> Option<PathBuf> {
    let names: Vec<_> = path.iter().skip(1).collect();
    for folder in run.ancestors().skip(1) {
        if path.starts_with(folder) && is_it(path) {
            return None;
        }
        let mut endings = (0..names.len()).map(|start| folder.join(names[start..].iter().collect::<PathBuf>()));
        if let Some(found) = endings.find(|candidate| is_it(candidate)) {
            return Some(found);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_task_beside_the_run_wins() {
        let table: [(&str, &[&str], Option<&str>); 6] = [
            ("/copy/runs/a", &["/old/tasks/t", "/copy/tasks/t"], Some("/copy/tasks/t")),
            ("/new/home/runs/a", &["/new/home/tasks/t", "/new/home/t"], Some("/new/home/tasks/t")),
            ("/old/copy/runs/a", &["/old/tasks/t", "/old/copy/tasks/t"], Some("/old/copy/tasks/t")),
            ("/old/kept/runs/a", &["/old/tasks/t", "/old/t"], None),
            ("/archive/a", &["/old/tasks/t"], None),
            ("/archive/a", &[], None),
        ];
        for (run, tasks, wanted) in table {
            let is_task = |path: &Path| tasks.iter().any(|task| path == Path::new(task));
            assert_eq!(beside(Path::new(run), Path::new("/old/tasks/t"), &is_task), wanted.map(PathBuf::from), "{run}");
        }
    }
}
