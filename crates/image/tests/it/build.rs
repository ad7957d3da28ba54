//! Building with the real buildah, and the rules of the cache.

use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use sealrun_image::{Error, Options, Source};

use crate::child;
use crate::fixture::{BUILDER, Fixture, busybox, inspect, is_running, lacks, options, shell, wait_until};

#[test]
fn built_image_shares_its_base_and_is_then_found_with_no_program() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::new();
    fixture.store.import(&fixture.write("base.tar", busybox("1")), "base", true).unwrap();
    let dockerfile = "FROM base\nSHELL [\"/bin/env\", \"VIA=shell\", \"sh\", \"-c\"]\n\
                      RUN echo $VIA \\\n  > /via && rm /version\nENV A=b\nWORKDIR /app\nUSER 7\nENTRYPOINT [\"x\"]\n";
    let image = fixture.build("a", &format!("\u{feff}{}", dockerfile.replace('\n', "\r\n")));
    assert_eq!(inspect(&image.layers, "cat via; test ! -e version"), "shell");
    assert_eq!(image.layers[0], fixture.named("base").layers[0]);
    assert_eq!((image.cached, &image.stand_ins[..]), (false, &["base:latest".to_owned()][..]));
    assert_eq!((image.config.user.as_deref(), image.config.workdir.as_deref()), (Some("7"), Some("/app")));
    assert_eq!(image.config.entrypoint, ["x"]);
    assert_eq!(fixture.count("tmp"), 0);

    fixture.write("a/Dockerfile", dockerfile);
    fixture.write("a/.dockerignore", "Dockerfile");
    let first = fixture.build("a", dockerfile);
    assert_eq!(first.id, image.id, "buildah's layer cache gives the same layers");
    let warm =
        child::result(child::resolving(child::command().env("PATH", ""), &fixture.path("home"), &fixture.path("a")));
    assert!(warm.cached && warm.id == image.id);
}

#[test]
fn only_a_change_of_input_rebuilds() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let dockerfile = "FROM base\nCOPY . /c\n";
    fixture.write("a/.dockerignore", "# note\n**/*.log\n/skip\n!skip/kep?\n[x-z].tmp\n");
    shell(&fixture.path("a"), "mkdir d skip; touch f d/a.log skip/no skip/kept y.tmp d/y.tmp; ln -s f l");
    let image = fixture.build("a", dockerfile);
    let copied = inspect(&image.layers, "cd c; echo $(find * ! -type d | sort)");
    assert_eq!(copied, "Dockerfile d/y.tmp f l skip/kept");

    for (change, cached) in [
        ("touch -d 2001-01-01 f; echo x > d/a.log; echo x > skip/more", true),
        ("echo x > f", false),
        ("chmod +x f", false),
        ("ln -sfn d l", false),
        ("mv f g", false),
    ] {
        shell(&fixture.path("a"), change);
        assert_eq!(fixture.build("a", dockerfile).cached, cached, "{change}");
    }
    fs::rename(fixture.path("a"), fixture.path("b")).unwrap();
    let silent = Options { progress: &|line| panic!("{line}"), ..options() };
    assert!(fixture.store.resolve(&Source::Dockerfile(fixture.path("b")), &silent).unwrap().cached);
    fixture.import(&busybox("2"), "base").unwrap();
    assert_eq!(inspect(&fixture.build("b", dockerfile).layers, "cat version"), "2");
}

#[test]
fn early_steps_are_reused_unless_the_cache_is_off() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let start = "FROM base\nRUN cat /proc/sys/kernel/random/uuid > /random\n";
    let first = fixture.build("a", &format!("{start}RUN touch /1"));
    let second = fixture.build("a", &format!("{start}RUN touch /2"));
    assert_eq!(first.layers[1], second.layers[1]);
    let source = Source::Dockerfile(fixture.path("a"));
    let fresh = fixture.store.resolve(&source, &Options { no_cache: true, ..options() }).unwrap();
    assert_ne!(fresh.layers[1], second.layers[1]);
    assert_eq!(fixture.store.resolve(&source, &options()).unwrap().id, fresh.id);
}

#[test]
fn stored_names_serve_every_stage_and_copy() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    fixture.import(&busybox("other"), "localhost:1/other:2").unwrap();
    let dockerfile = "ARG NAME=\"base\"\nARG TAG\n# FROM localhost:1/comment\n\
        from --platform=$BUILDPLATFORM \\\n  docker.io/library/${NAME}:${TAG:-latest} AS First\n\
        RUN --mount=type=bind,from=localhost:1/other:2,target=/m cat /m/version > /mounted\n\
        FROM first AS second\nFROM scratch\nCOPY --from=second /mounted /a\nCOPY --from=0 /version /b\n\
        COPY --chown=5 --from=localhost:1/other:2 /version /c\n";
    let image = fixture.build("a", dockerfile);
    assert_eq!(inspect(&image.layers, "cat a b c; stat -c %u c"), "other1other5");
    assert_eq!(fixture.build("b", "FROM base").layers, fixture.named("base").layers);
}

#[test]
fn a_mounted_stage_or_file_is_whole_and_current_whichever_steps_are_cached() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    for (made, added) in [("a", "1"), ("a", "2"), ("b", "2"), ("a", "2"), ("c", "1"), ("b", "1")] {
        let dockerfile = format!(
            "FROM base AS maker\nRUN echo {made} > /made\nFROM base\nRUN echo {added} > /added\n\
            RUN --mount=type=bind,from=maker,source=/made,target=/m cat /m /added > /both\n"
        );
        assert_eq!(inspect(&fixture.build("a", &dockerfile).layers, "echo -n $(cat both)"), format!("{made} {added}"));
    }
    for text in ["old", "new"] {
        fixture.write("b/given", text);
        let image = fixture.build("b", "FROM base\nRUN --mount=type=bind,source=given,target=/m cat /m > /seen\n");
        assert_eq!(inspect(&image.layers, "cat seen"), text);
    }
}

#[test]
fn host_settings_reach_steps_but_not_the_image() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let check =
        r#"test "$(cat $PIP_CERT) $PIP_INDEX_URL $https_proxy" = "authority http://127.0.0.1:1/i http://127.0.0.1:1""#;
    fixture.context("a", &format!("FROM base\nENV CURL_CA_BUNDLE=/mine\nUSER 7\nRUN {check}\n"));
    let mut command = child::command();
    command.env("SEALRUN_CA_BUNDLE", fixture.write("ca.crt", "authority"));
    command.env("PIP_INDEX_URL", "http://127.0.0.1:1/i").env("https_proxy", "http://127.0.0.1:1");
    let image = child::result(child::resolving(&mut command, &fixture.path("home"), &fixture.path("a")));
    assert_eq!(image.env.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["PATH", "CURL_CA_BUNDLE"]);
    assert_eq!(inspect(&image.layers, "find . -name '*sealrun*' -o -name ca.crt"), "");
    let traces = "cat configs/* | grep -cE '127.0.0.1|/dev/sealrun' || true";
    assert_eq!(shell(&fixture.path("home/images"), traces), "0");
}

#[test]
fn failure_shows_the_end_of_the_output() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let source = fixture.context("a", "FROM base\nRUN seq 1001 1100; printf '\\033[31m%s\\033[0m\\n' red; exit 3");
    let lines = Mutex::new(Vec::new());
    let watched = Options { progress: &|line| lines.lock().unwrap().push(line.to_owned()), ..options() };
    let message = fixture.store.resolve(&source, &watched).unwrap_err().to_string();
    assert!(
        message.contains("\n1100\nred\n") && !message.contains("\n1050\n") && !message.contains('\x1b'),
        "{message}"
    );
    assert!(lines.lock().unwrap().iter().any(|line| line.ends_with("FROM base:latest")), "{lines:?}");

    for (dockerfile, reason) in [("RUN true", "no FROM"), ("\nFROM $UNSET", "line 2")] {
        let error = fixture.store.resolve(&fixture.context("b", dockerfile), &options()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn newer_syntax_is_built_or_named_with_the_way_out() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    fixture.write("a/d/text", "hello");
    for (steps, name, way_out) in [
        ("RUN cat <<'EOF' > /text\nfrom localhost:1/x import y\nEOF\nCOPY d /", "heredocs", "to a file"),
        ("COPY --link d /", "--link", "leave out `--link`"),
        ("COPY --parents d/text /p/\nRUN cat /p/d/text > /text", "--parents", "a COPY of its own"),
        ("COPY --exclude=*.log d /", "--exclude", ".dockerignore"),
        ("COPY --chmod=+x d /", "--chmod", "in digits"),
        ("RUN --network=none echo hello > /text", "--network", "leave out `--network`"),
        ("COPY d /\nHEALTHCHECK --start-interval=1s CMD true", "--start-interval", "leave out"),
        ("ARG V=d.1\nCOPY ${V%.*} /", "%pattern", "an ARG of its own"),
        ("ARG V=x\nCOPY ${V/x/d} /", "/old/new", "an ARG of its own"),
    ] {
        match fixture.store.resolve(&fixture.context("a", &format!("FROM base\n{steps}\n")), &options()) {
            Ok(image) => assert_eq!(inspect(&image.layers, "cat text"), "hello"),
            Err(error) => {
                assert!(error.to_string().lines().next().unwrap().contains(name), "{steps}: {error}");
                assert!(error.hint().is_some_and(|hint| hint.contains("Docker") && hint.contains(way_out)), "{steps}");
            }
        }
    }
}

#[test]
fn text_that_only_looks_like_newer_syntax_is_built() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let image = fixture.build("a", "ARG V=base.1\nFROM ${V%.*}\nENV PS1='${PWD##*/}'\nRUN V=a.b; echo ${V%.*} > /text");
    assert_eq!(inspect(&image.layers, "cat text"), "a");
    assert!(image.config.env.contains(&("PS1".into(), "${PWD##*/}".into())));
}

#[test]
fn cancelling_or_timing_out_kills_the_whole_build() {
    if lacks(BUILDER) {
        return;
    }
    let fixture = Fixture::with_base();
    let sleep = format!("sleep 71{}", std::process::id());
    let source = fixture.context("a", &format!("FROM base\nRUN trap '' TERM; {sleep} & wait"));
    let error =
        fixture.store.resolve(&source, &Options { cancelled: &|| is_running(&sleep), ..options() }).unwrap_err();
    assert!(error.is_cancelled(), "{error}");
    wait_until("the step is gone", || !is_running(&sleep));

    let error = fixture.store.resolve(&source, &Options { timeout: Duration::from_secs(1), ..options() }).unwrap_err();
    assert!(matches!(error, Error::TimedOut { .. }), "{error}");
    wait_until("the step is gone", || !is_running(&sleep));
    assert!(!fixture.build("a", "FROM base\nRUN touch /a").cached);
}
