use sealrun_task::{MAX_VERDICT_FILE_BYTES, Scoring, Verdict, VerdictError, may_hold_verdict, read_verdict};

fn weighing(weights: &[(&str, f64)]) -> Scoring {
    Scoring { weights: weights.iter().map(|&(name, weight)| (name.to_owned(), weight)).collect(), ..Scoring::default() }
}

fn read(files: &[(&str, &str)], scoring: &Scoring) -> Result<Verdict, VerdictError> {
    let files: Vec<_> = files.iter().map(|&(path, text)| (path.to_owned(), text.into())).collect();
    read_verdict(&files, scoring)
}

/// `expected` is `SCORE pass|fail NAME=VALUE...`, or `error: ` and a part of the message.
#[track_caller]
fn assert_verdict(files: &[(&str, &str)], scoring: &Scoring, expected: &str) {
    match read(files, scoring) {
        Ok(Verdict { score, passed, checks, .. }) => {
            let mut words = vec![score.to_string(), if passed { "pass" } else { "fail" }.to_owned()];
            words.extend(checks.iter().map(|(name, value)| format!("{name}={value}")));
            assert_eq!(words.join(" "), expected);
        }
        Err(error) => {
            assert!(expected.strip_prefix("error: ").is_some_and(|part| error.to_string().contains(part)), "{error}");
        }
    }
}

fn ctrf(tests: &[(&str, &str)]) -> String {
    let tests: Vec<_> =
        tests.iter().map(|(name, status)| format!(r#"{{"name":"{name}","status":"{status}"}}"#)).collect();
    format!(r#"{{"results":{{"tool":{{"name":"pytest"}},"summary":{{}},"tests":[{}]}}}}"#, tests.join(","))
}

#[test]
fn reward_txt() {
    for (text, expected) in [
        ("1", "1 pass"),
        ("\u{feff} .5\r\n", "0.5 fail"),
        ("True", "1 pass"),
        ("-0", "0 fail"),
        ("", "error: reward.txt is empty"),
        ("nan", "error: `nan`, which is not a finite"),
        ("1e400", "error: `1e400`"),
        ("1.50", "error: `1.50`, outside"),
        ("-0.5", "error: `-0.5`"),
        ("1\n\u{1b}1", "error: `1\\n\\u{1b}1`, which is not a number"),
    ] {
        assert_verdict(&[("reward.txt", text)], &Scoring::default(), expected);
    }
    assert_verdict(&[("reward.txt", "-0.5")], &Scoring { range: (-1.0, 1.0), ..Scoring::default() }, "-0.5 fail");
}

#[test]
fn reward_json_wins_even_when_bad() {
    for (text, expected) in [
        (r#"{"reward": 0.5, "ms": 250}"#, "0.5 fail ms=250"),
        (r#"{"a": true, "b": false}"#, "0.5 fail a=1 b=0"),
        (r#"{"a": 1, "ms": 250}"#, "error: `ms` is `250`, outside"),
        (r#"{"inf \" nan": 1, "a": -Infinity}"#, "error: `-Infinity`"),
        (r#"{"reward": NaN}"#, "error: `NaN`"),
        (r#"{"reward": 1, "a": 1e400}"#, "error: `1e400`"),
        (r#"{"reward": "1"}"#, "error: not a number"),
        ("{}", "error: holds no keys"),
        ("1", "error: not a valid JSON object"),
    ] {
        assert_verdict(&[("reward.txt", "1"), ("reward.json", text)], &Scoring::default(), expected);
    }
}

#[test]
fn rounding_never_decides_a_pass() {
    let weights = weighing(&[("a", 0.1), ("b", 0.7), ("c", 0.2)]);
    assert_verdict(&[("reward.json", r#"{"a":1,"b":1,"c":1}"#)], &weights, "1 pass a=1 b=1 c=1");
    let lenient = Scoring { pass_score: 0.8, ..weights };
    assert_verdict(&[("reward.json", r#"{"a":1,"b":1}"#)], &lenient, "0.8 pass a=1 b=1 c=0");
    assert!(!read(&[("reward.json", r#"{"a":0,"b":1}"#)], &weighing(&[("a", 1e-30)])).unwrap().passed);
}

#[test]
fn reports_give_the_checks() {
    let json = ctrf(&[("t/a.py::x", "passed"), ("t/a.py::y[a::b]", "passed"), ("t/b.py::x", "pending")]);
    let xml = r#"<testsuites><testsuite><testcase classname="t.a" name="y[a::b]"><error/></testcase>
                 <testcase classname="t.a" name="z&amp;"/></testsuite></testsuites>"#;
    let files = [("a.json", &*json), ("sub/b.xml", xml), ("c.json", "[1]"), ("d.xml", "<coverage>"), ("e.json", "{")];
    assert_verdict(&files, &weighing(&[]), "0.5 fail t/a.py::x=1 t/b.py::x=0 y[a::b]=0 z&=1");
    assert_verdict(&files, &weighing(&[("t.a.z&", 5.0)]), "0.75 fail t.a.z&=1 t/a.py::x=1 t/b.py::x=0 y[a::b]=0");
    assert_verdict(&files, &weighing(&[("x", 2.0)]), "0.25 fail t/a.py::x=1 t/b.py::x=0 x=0 y[a::b]=0 z&=1");
}

#[test]
fn declared_check_that_did_not_run_vetoes_a_reward() {
    for (status, expected) in [("passed", "1 pass a=1"), ("failed", "1 pass a=0"), ("skipped", "1 fail a=0")] {
        assert_verdict(&[("reward.txt", "1"), ("r.json", &ctrf(&[("a", status)]))], &weighing(&[("a", 1.0)]), expected);
    }
    let verdict = read(&[("reward.txt", "1")], &weighing(&[("a", 1.0)])).unwrap();
    assert!(!verdict.passed && verdict.notes.join(" ").contains("`a` is absent"));
}

#[test]
fn no_tests_is_a_zero_but_no_verdict_is_not() {
    let anything_passes = Scoring { pass_score: 0.0, ..Scoring::default() };
    assert_verdict(&[("r.xml", "<testsuite/>")], &anything_passes, "0 fail");
    assert!(read(&[("other.json", "{}")], &anything_passes).unwrap_err().is_missing());
    assert!(!read(&[("reward.txt", "")], &anything_passes).unwrap_err().is_missing());
    assert!(may_hold_verdict("a/b.xml") && may_hold_verdict("reward.txt") && !may_hold_verdict("test-stdout.txt"));
}

#[test]
fn broken_report_matters_only_when_the_score_depends_on_it() {
    let json = ctrf(&[("a", "passed"), ("b", "failed")]);
    let deep = "<testsuite>".repeat(100_000);
    let huge = format!("<testsuite/>{}", " ".repeat(usize::try_from(MAX_VERDICT_FILE_BYTES).unwrap()));
    for (file, expected) in [
        (("r.json", &json[..json.len() - 20]), "error: not a valid CTRF"),
        (("r.xml", "<testsuite><testcase name='a'/>"), "error: ends too early"),
        (("r.xml", &deep), "error: nests"),
        (("r.xml", &huge), "error: 16 MiB"),
        (("junit.xml", ""), "error: is empty"),
    ] {
        assert_verdict(&[file], &Scoring::default(), expected);
        assert_verdict(&[file, ("reward.txt", "1")], &Scoring::default(), "1 pass");
    }
}

#[test]
fn entities_and_nesting_cost_nothing() {
    let xml = r#"<!DOCTYPE t [<!ENTITY a "aaaa">]><testsuite><testcase name="&a;"/></testsuite>"#;
    assert_verdict(&[("r.xml", xml)], &Scoring::default(), "1 pass &a;=1");
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    assert_verdict(&[("reward.json", &deep)], &Scoring::default(), "error: not a number");
}

#[test]
fn an_axis_gates_its_checks_and_no_others() {
    use crate::fixture::{Edit::Append, Fixture, assert_reports};

    let scoring = Fixture::new(&[Append("[sealrun.axes]\nreal = [\"up\"]\nfast = []")]).task().scoring;
    for (reward, expected) in [
        (r#"{"real": 1, "fast": 1, "up": 1, "tidy": 1}"#, "1 pass fast=1 real=1 tidy=1 up=1"),
        (r#"{"real": 1, "fast": 0, "up": 1, "tidy": 1}"#, "0.75 fail fast=0 real=1 tidy=1 up=1"),
        (r#"{"real": 0.5, "fast": 1, "up": 1, "tidy": 1}"#, "0.625 fail fast=1 real=0.5 tidy=1 up=0"),
        (r#"{"fast": 1, "up": 1, "tidy": 1}"#, "0.5 fail fast=1 real=0 tidy=1 up=0"),
        (r#"{"real": 0, "fast": 1, "up": 7}"#, "error: `7`"),
    ] {
        assert_verdict(&[("reward.json", reward)], &scoring, expected);
    }
    assert_reports(&[Append("[sealrun.axes]\na = [\"b\"]\nb = []")], &["Error bad-value task.toml:7 ~ on its own"]);
}

#[test]
fn a_graders_own_sum_of_weights_passes() {
    let short = (0.7 + 0.1 + 0.1 + 0.1_f64).to_string();
    assert_eq!(short, "0.9999999999999999");
    for (text, expected) in [
        (&*short, "1 pass"),
        ("1.0000000000000002", "1 pass"),
        ("-2.7e-17", "0 fail"),
        ("0.999999999", "0.999999999 fail"),
    ] {
        assert_verdict(&[("reward.txt", text)], &Scoring::default(), expected);
    }
    assert_verdict(&[("reward.json", &format!(r#"{{"a": {short}, "b": 1}}"#))], &Scoring::default(), "1 pass a=1 b=1");
    let lenient = Scoring { pass_score: 0.8, ..Scoring::default() };
    assert_verdict(&[("reward.txt", &(0.7 + 0.1_f64).to_string())], &lenient, "0.8 pass");
    let any_credit = Scoring { pass_score: 1e-15, ..Scoring::default() };
    assert_verdict(&[("reward.txt", "0")], &any_credit, "0 fail");
}

#[test]
fn a_report_that_leaves_out_failures_is_a_failure_and_no_error() {
    let good = r#"<testsuite errors="0"><testcase name="a"/></testsuite>"#;
    let unlisted = ctrf(&[("a", "passed")]).replace(r#""summary":{}"#, r#""summary":{"tests":2,"failed":1}"#);
    let lenient = Scoring { pass_score: 0.5, ..Scoring::default() };
    for file in [
        ("b.xml", r#"<testsuite><testcase name="a"/><error message="cannot import"/></testsuite>"#),
        ("b.xml", r#"<testsuite errors="1"><testcase name="a"/></testsuite>"#),
        ("b.xml", r#"<testsuites failures="1"><testsuite><testcase name="a"/></testsuite></testsuites>"#),
        ("b.xml", r#"<testsuites><testsuite tests="0"/></testsuites>"#),
        ("b.xml", ""),
        ("junit-b.xml", "\n"),
        ("b.json", &ctrf(&[])),
        ("b.json", &unlisted),
    ] {
        let expected = format!("0.5 fail a=1 tests missing from {}=0", file.0);
        assert_verdict(&[("a.xml", good), file], &Scoring::default(), &expected);
        assert_verdict(&[("a.xml", good), file], &lenient, &expected);
        assert_verdict(&[("a.xml", good), file, ("reward.txt", "1")], &Scoring::default(), "1 pass a=1");
    }
    assert_verdict(&[("r.xml", "<testsuite errors='1'><error/></testsuite>")], &lenient, "0 fail");
}

#[test]
fn failures_that_a_report_lists_count_once() {
    let lenient = Scoring { pass_score: 0.5, ..Scoring::default() };
    let xml = r#"<testsuites failures="2"><testsuite name="no tests" tests="0"/><testsuite failures="2">
        <testcase name="a"/><testcase name="subtests"><failure/><failure/></testcase></testsuite></testsuites>"#;
    assert_verdict(&[("r.xml", xml), ("log.json", "")], &lenient, "0.5 pass a=1 subtests=0");
    let json = ctrf(&[("a", "passed"), ("b", "failed")]).replace(r#""summary":{}"#, r#""summary":{"failed":1}"#);
    assert_verdict(&[("r.json", &json)], &lenient, "0.5 pass a=1 b=0");
}
