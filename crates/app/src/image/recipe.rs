//! The Containerfile of an app. It depends on app.toml alone.

use sealrun_task::{APP_FOLDER, App};
use serde_json::json;

pub(super) const LOCK_FILES: &str = "lock-files.tar";
pub(super) const TREE: &str = "tree.tar";
pub(super) const REPOSITORY: &str = "repository.tar";

/// The whole build, as a reader should picture it. The last layer is in fact added with no builder.
pub fn containerfile(app: &App) -> String {
    let shared = shared(app).unwrap_or_else(|| format!("FROM {}\n", app.image));
    let add = format!("ADD {REPOSITORY} /");
    let mut lines = vec![
        shared,
        "# The task's own part: its files, and a new repository with one commit.".into(),
        "LABEL sealrun.private=true".into(),
        "USER 0".into(),
        format!("WORKDIR {APP_FOLDER}"),
        add.clone(),
    ];
    lines.extend(app.build.iter().map(|command| run(command)));
    lines.extend((!app.build.is_empty()).then_some(add));
    lines.join("\n") + "\n"
}

/// What all tasks with the same lock files share. `None` if that is just the base image.
pub(super) fn shared(app: &App) -> Option<String> {
    let mut lines = vec![format!("FROM {} AS dependencies", app.image), "USER 0".into()];
    let quoted = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#);
    lines.extend(app.env.iter().map(|(name, value)| format!("ENV {name}=\"{}\"", quoted(value))));
    lines.extend(app.system.iter().map(|command| run(command)));
    lines.push(format!("WORKDIR {APP_FOLDER}"));
    if !app.install.is_empty() {
        lines.push(format!("ADD {LOCK_FILES} /"));
        lines.extend(app.install.iter().map(|command| run(command)));
    }
    if let Some(database) = &app.database {
        // GNU cp 9.1 fails to copy the parents of an absolute path.
        // The quotes are part of the key of stored images, so they stay where shlex would leave them out.
        let data: Vec<String> =
            database.data.iter().map(|path| format!("'.{}'", path.replace('\'', r"'\''"))).collect();
        let data = data.join(" ");
        lines.extend([
            String::new(),
            "# This stage sees a whole tree, and only its data is kept.".into(),
            "FROM dependencies AS database".into(),
            format!("ADD {TREE} /"),
            run(&format!("{}\ncd /; mkdir kept; cp -a --parents {data} kept", database.prepare.join("\n"))),
            String::new(),
            "FROM dependencies".into(),
            run(&format!("cd /; rm -rf {data}")),
            "COPY --from=database /kept/ /".into(),
        ]);
    }
    if let Some(services) = &app.services {
        let script = format!("{}\nexec \"$@\"", services.start.join("\n"));
        lines.push(format!("ENTRYPOINT {}", json!(["/bin/sh", "-ec", script, "services"])));
    }
    (lines.len() > 3).then(|| lines.join("\n") + "\n")
}

/// What runs on the task's own files.
pub(super) fn own(app: &App) -> Option<String> {
    let steps: Vec<String> = app.build.iter().map(|command| run(command)).collect();
    (!steps.is_empty()).then(|| format!("FROM {}\n{}\n", app.image, steps.join("\n")))
}

/// As JSON, a command keeps its line breaks and quotes.
fn run(command: &str) -> String {
    format!("RUN {}", json!(["/bin/sh", "-ec", command]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The recipe is part of the key under which an image is stored.
    #[test]
    fn the_shared_recipe_is_as_the_first_release_wrote_it() {
        let folder = tempfile::tempdir().unwrap();
        let settings = "checkout = '.'\nimage = 'base'\ntest = 'true'\ninstall = 'get'\n[env]\nA = 'say \"hi\"'\n\
            [database]\nprepare = 'fill'\ndata = ['/var/db', \"/it's\"]\n";
        std::fs::write(folder.path().join("app.toml"), settings).unwrap();
        let wanted = r#"FROM base AS dependencies
USER 0
ENV A="say \"hi\""
WORKDIR /app
ADD lock-files.tar /
RUN ["/bin/sh","-ec","get"]

# This stage sees a whole tree, and only its data is kept.
FROM dependencies AS database
ADD tree.tar /
RUN ["/bin/sh","-ec","fill\ncd /; mkdir kept; cp -a --parents './var/db' './it'\\''s' kept"]

FROM dependencies
RUN ["/bin/sh","-ec","cd /; rm -rf './var/db' './it'\\''s'"]
COPY --from=database /kept/ /
"#;
        assert_eq!(shared(&sealrun_task::load_app(folder.path()).unwrap()).unwrap(), wanted);
    }
}
