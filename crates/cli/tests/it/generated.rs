//! What is made from the code: the reference, the man pages, the completions and the schemas.

use std::path::Path;

use serde_json::json;

use crate::world::{World, repository, skipped};

/// Prints the first problem of each file, or `valid`. Debian's Python is the one that has the validator.
const VALIDATE: &str = r#"
import json, sys, jsonschema, yaml
try:
    import tomllib
except ImportError:
    import tomli as tomllib
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
for name in sys.argv[2:]:
    content = (yaml.safe_load if name.endswith("yml") else tomllib.loads)(open(name).read())
    print(next((error.message for error in jsonschema.Draft7Validator(schema).iter_errors(content)), "valid"))
"#;

fn has(file: &str) -> bool {
    let found = Path::new(file).exists();
    if !found {
        skipped(file);
    }
    found
}

#[test]
fn the_committed_copies_are_fresh() {
    let world = World::empty();
    for (file, command) in [
        ("docs/cli.md", "manual"),
        ("schemas/task.schema.json", "schema task"),
        ("schemas/app.schema.json", "schema app"),
        ("schemas/experiment.schema.json", "schema experiment"),
    ] {
        let fresh = world.sealrun(command).exits(0).stdout.clone();
        if std::env::var_os("SEALRUN_REGENERATE").is_some() {
            std::fs::write(repository(file), &fresh).unwrap();
        }
        assert!(std::fs::read_to_string(repository(file)).unwrap() == fresh, "{file} is stale; run `make generated`");
        world.sealrun(&format!("{command} --json")).exits(0).shows(json!({"format": 1}));
    }
}

#[test]
fn the_reference_explains_every_argument() {
    let reference = World::empty().sealrun("manual").stdout;
    let bare = |line: &&str| line.ends_with("|  |") || line.contains("` | [");
    assert_eq!(reference.lines().filter(bare).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_man_pages_render_without_a_warning() {
    if !has("/usr/bin/groff") {
        return;
    }
    let world = World::empty();
    world.sealrun("manual --man man").exits(0);
    let said = world.sh("for page in man/*; do groff -man -ww -Tutf8 -P-cbou $page; done");
    said.exits(0).says("EXIT STATUS").says("sealrun image import").says("--changed-since");
    assert_eq!(said.stderr, "");
}

#[test]
fn each_shell_completes_commands_options_and_values() {
    if !(has("/usr/bin/zsh") && has("/usr/bin/fish")) {
        return;
    }
    let world = World::empty();
    world.sh("for shell in bash fish; do $SEALRUN completions $shell > $shell; done; $SEALRUN completions zsh > _sealrun").exits(0);
    world.write(
        "try.bash",
        r#". ./bash; read -ra COMP_WORDS <<< "$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _sealrun_paths_first sealrun "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#,
    );
    world.write("try.fish", "source fish; complete --do-complete $argv[1]");
    // zsh completes only in its line editor, so a second one is given a terminal.
    world.write(
        "try.zsh",
        r#"zmodload zsh/zpty; zpty z zsh -f
        zpty -w z 'fpath=($PWD $fpath); autoload compinit; compinit -u -D; zstyle \* insert-tab false; sealrun() { echo "<$*>" | tr "<>" "{}"; }; echo UP$?'
        zpty -r z line '*UP0*'; zpty -w z "$1"$'\t'; zpty -w z 'echo END$?'; zpty -r z line '*END[0-9]*'; echo ${line##*\{}"#,
    );
    for shell in ["bash", "fish", "zsh"] {
        for (typed, wanted) in [
            ("sealrun calib", "calibrate"),
            ("sealrun image boo", "bootstrap"),
            ("sealrun audit --chan", "--changed-since"),
            ("sealrun run --agent ref", "reference"),
            ("sealrun init --example wor", "word-count"),
        ] {
            world.sh(&format!("timeout 100 {shell} try.{shell} '{typed}'")).exits(0).says(wanted);
        }
    }
}

/// What a real validator says of each file, if the machine has one.
fn validate(world: &World, schema: &str, files: &str) -> Option<Vec<String>> {
    has("/usr/lib/python3/dist-packages/jsonschema").then(|| {
        world.write("validate.py", VALIDATE);
        let said = world.sh(&format!("$SEALRUN schema {schema} > schema; /usr/bin/python3 validate.py schema {files}"));
        said.exits(0).stdout.lines().map(String::from).collect()
    })
}

#[test]
fn every_shipped_example_is_valid() {
    let world = World::empty();
    let guide = std::fs::read_to_string(repository("docs/experiments.md")).unwrap();
    world.write("experiment.yml", guide.split("```yaml").nth(1).unwrap().split("```").next().unwrap());
    for (schema, files) in [
        ("task", "$(find $REPOSITORY/examples $REPOSITORY/bench -name task.toml)"),
        ("app", "$(find $REPOSITORY/examples -name app.toml)"),
        ("experiment", "experiment.yml"),
    ] {
        let Some(said) = validate(&world, schema, files) else { return };
        assert!(!said.is_empty() && said.iter().all(|line| line == "valid"), "{schema}: {said:?}");
    }
}

#[test]
fn typical_mistakes_are_not_valid() {
    let tasks = [
        ("[agent]\ntimeout = 5", "'timeout'"),
        ("[agent]\ntimeout_sec = '5m'", "'5m'"),
        ("[environment]\nmemory_mb = 0", "minimum"),
        ("[environment]\nmemory = '2GB'", "'2GB'"),
        ("[environment]\nnetwork_mode = 'none'", "'none'"),
        ("[environment]\nallowed_hosts = ['https://example.org']", "https"),
        ("[environment]\nworkdir = 'app'", "'app'"),
        ("[environment.env]\nPORT = 80", "80"),
        ("[[environment.mcp_servers]]\nname = 'a'\ntransport = 'stdio'", "'command'"),
        ("[verifier]\nartifacts = ['/app']", "'artifacts'"),
        ("artifacts = '/app'", "array"),
        ("artifacts = ['/app/../etc']", "../etc"),
        ("[task]\nname = 'no-org'", "no-org"),
        ("[steps]\nname = 'one'", "array"),
        ("[sealrun.weights]\ntests.py = 1", "number"),
        ("[[sealrun.waive]]\nkind = 'leak'", "'reason'"),
    ];
    let sound = "tasks: [a]\nconditions: {a: x, b: y}\nagents: [nop]\nrepeats: 1\n";
    let experiments = [
        (sound.replace("repeats", "repeat"), "repeat"),
        (sound.replace(", b: y", ""), "'a'"),
        (sound.replace("[nop]", "nop"), "array"),
        (sound.replace("[nop]", "[{agent: shell, model: gpt}]"), "'gpt'"),
        (sound.replace("tasks: [a]", ""), "not valid under any"),
        (format!("{sound}limits: {{cost: 0}}"), "minimum"),
    ];
    let tasks = tasks.map(|(text, wanted)| (text.to_owned(), wanted));
    let world = World::empty();
    for (schema, ending, cases) in [("task", "toml", &tasks[..]), ("experiment", "yml", &experiments)] {
        for (number, (text, _)) in cases.iter().enumerate() {
            world.write(&format!("{number:02}.{ending}"), text);
        }
        let Some(said) = validate(&world, schema, &format!("*.{ending}")) else { return };
        assert_eq!(said.len(), cases.len());
        for ((text, wanted), said) in cases.iter().zip(said) {
            assert!(said.contains(wanted), "{text}\n{said}");
        }
    }
}
