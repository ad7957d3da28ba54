//! The playbook in the terminal, and pages in a real Chromium.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Child;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::case::{Mode, task};
use crate::world::World;

/// Markup that would close any element or attribute around it, a colour code, and a reversal of the text's direction.
const HOSTILE: &str = "\"'></title></pre></script><img src=x onerror=window.hit=1><u id=hit>&amp;\u{1b}[31m\u{202e}";
const SHOWN: &str = "\"'></title></pre></script><img src=x onerror=window.hit=1><u id=hit>&amp;␛[31m\\u{202e}";

macro_rules! browser {
    () => {
        match Browser::start() {
            Some(browser) => browser,
            None => return,
        }
    };
}

fn transcript(said: &str, commands: &[&str]) -> String {
    let step = |command: &&str| {
        json!({"source": "agent", "message": said, "reasoning_content": said,
            "tool_calls": [{"tool_call_id": "c", "function_name": "shell", "arguments": {"command": command, said: said}}],
            "observation": {"results": [{"source_call_id": "c", "content": said}]}})
    };
    json!({"steps": commands.iter().map(step).collect::<Vec<_>>()}).to_string()
}

/// A stored trial. Those that pass read the manual, and those that fail read git's history.
fn store(world: &World, run: &str, number: u32, passed: bool) {
    let dir = format!("runs/{run}/trials/login-{number}");
    let result = json!({"format": 1, "task": "login", "agent": "model", "outcome": "graded", "passed": passed,
        "score": if passed { 1.0 } else { 0.5 }, "checks": {"starts": 1, "expires": u8::from(passed)},
        "started": format!("2026-01-0{}T00:00:00Z", run.len()), "left": {"workdir": "/app"},
        "digests": {"instruction": run, "image": "i", "environment": "e", "grader": "g", "agent": "a"}});
    let commands = ["cat login.py", if passed { "cat manual.md" } else { "git log" }, "echo > login.py", "pytest"];
    world.write(&format!("{dir}/trajectory.json"), &transcript("Next.", &commands));
    world.write(&format!("{dir}/grader.log"), "running starts and expires\nFAILED test_login.py::expires\n");
    world.write(&format!("{dir}/result.partial"), &result.to_string());
    std::fs::rename(world.path(&format!("{dir}/result.partial")), world.path(&format!("{dir}/result.json"))).unwrap();
}

fn store_run(world: &World, run: &str, planned: usize, passes: &[bool]) {
    let plan = json!({"format": 1, "agent": "model", "trials": planned, "tasks": [{"task": "login", "slug": "login"}]});
    world.write(&format!("runs/{run}/run.json"), &plan.to_string());
    passes.iter().zip(1..).for_each(|(passed, number)| store(world, run, number, *passed));
}

fn three_of_five() -> World {
    let world = World::empty();
    store_run(&world, "a", 5, &[true, false, true, false, true]);
    world
}

struct Viewer {
    process: Child,
    address: String,
    token: String,
}

impl Viewer {
    fn start(world: &World, arguments: &str) -> Self {
        let mut process = world.command(&format!("view --port 0 --json {arguments}")).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let said: Value =
            serde_json::from_str(&(lines.take_while(|line| line != "}").collect::<String>() + "}")).unwrap();
        let rest = said["url"].as_str().unwrap().strip_prefix("http://127.0.0.1:").unwrap();
        let (port, token) = rest.trim_end_matches('/').split_once('/').unwrap();
        Self { process, address: format!("127.0.0.1:{port}"), token: token.into() }
    }

    fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.token)
    }

    /// The token goes before the request's path.
    fn ask(&self, request: &str, headers: &str) -> String {
        self.ask_as_written(&request.replacen(" /", &format!(" /{}/", self.token), 1), headers)
    }

    fn ask_as_written(&self, request: &str, headers: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn the_report_says_where_failing_trials_part() {
    let world = three_of_five();
    world.write("own.toml", "[[behaviour]]\nname = 'read the manual'\nread = 'manual'\n");
    let said = world.sealrun("report runs --behaviours own.toml");
    let text = said.exits(0).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "1. read /app/login.py 3/3 2/2 2. read /app/manual.md 3/3 0/2 2 failing trials part here; instead: run git log 3.",
        "read the manual 3/3 0/2",
        "login-2 0.500 step 2 @2 expires read git history @2, ran the tests @4",
    ] {
        assert!(text.contains(line), "no `{line}` in:\n{}", said.stdout);
    }
    let steps =
        json!([{"step": "read /app/login.py"}, {"passing": 3, "failing": 0, "parted": 2}, {}, {"step": "run pytest"}]);
    let failing = json!({"failed_checks": ["expires"], "parts": {"playbook_step": 2, "step": 2},
        "behaviours": [{"behaviour": "read git history", "steps": [2]}, {}]});
    let playbook =
        json!({"task": "login", "group": 0, "steps": steps, "trials": [{"parts": null}, failing, {}, {}, {}]});
    world.sealrun("report runs --json").shows(json!({"groups": [{"passes": 3}], "playbooks": [playbook]}));
}

#[test]
fn bad_arguments_are_refused_and_nothing_is_lost() {
    let world = three_of_five();
    world.write("own.toml", "[[behaviour]]\nname = 'x'\nread = '('\n");
    world.sealrun("report runs --behaviours own.toml").exits(2).says("own.toml: line 3: `read` is not a regular");
    world.sealrun("report runs --html own.toml").exits(2).says("own.toml is not a page");
    assert!(world.read("own.toml").starts_with("[[behaviour]]"));
    world.sealrun("report runs --html no/page.html").exits(2).says("cannot write no/page.html");
    world.sealrun("view nothing").exits(2).says("cannot read nothing");
    let viewer = Viewer::start(&world, "");
    world.sealrun(&format!("view --port {}", &viewer.address["127.0.0.1:".len()..])).exits(2).says("another --port");
}

#[test]
fn the_viewer_serves_only_its_own_pages_under_its_own_name() {
    let world = three_of_five();
    let viewer = Viewer::start(&world, "runs/a");
    let page = viewer.ask("GET /", "Host: localhost:9\r\n");
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("Content-Security-Policy: default-src 'none';"));
    let tag = page.lines().find_map(|line| line.strip_prefix("ETag: ")).unwrap();
    let own = &format!("Host: {}\r\n", viewer.address);
    for (request, headers, status) in [
        ("GET /", &*format!("{own}If-None-Match: {tag}\r\n"), 304),
        ("GET /", "Host: rebound.test\r\n", 403),
        ("GET /", "Host: localhost.rebound.test:80\r\n", 403),
        ("GET /", "Host: localhost\r\nHost: rebound.test\r\n", 403),
        ("GET /", "", 403),
        ("POST /", own, 405),
        ("GET /run.json", own, 404),
        ("GET /trial/login-1", own, 404),
        ("GET /trial/../run.json", own, 404),
        ("GET /run/%2e%2e/runs/a", own, 404),
        ("not HTTP at", own, 400),
    ] {
        let answer = viewer.ask(request, headers);
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && !answer.contains("login"), "{request} {headers}");
    }
}

#[test]
fn the_viewer_shows_nothing_without_its_token() {
    let world = three_of_five();
    let viewer = Viewer::start(&world, "runs/a");
    let other = Viewer::start(&world, "runs/a");
    assert!(viewer.token.len() == 32 && viewer.token != other.token);
    for path in ["", "run/all", &other.token, &viewer.token[..31]] {
        let answer = viewer.ask_as_written(&format!("GET /{path}"), "Host: localhost\r\n");
        assert!(answer.starts_with("HTTP/1.1 403"), "{path}: {answer}");
        assert!(!answer.contains("login") && !answer.contains(&viewer.token));
    }
}

#[test]
fn pages_and_exports_are_private() {
    let world = three_of_five();
    world.write("old.html", "");
    std::fs::create_dir(world.path("job")).unwrap();
    for command in ["report runs --html new.html", "history login --html old.html", "export runs/a --out job"] {
        world.sealrun(command).exits(0);
    }
    for (path, mode) in [("new.html", 0o600), ("old.html", 0o600), ("job", 0o700), ("job/result.json", 0o600)] {
        assert_eq!(world.path(path).metadata().unwrap().mode() & 0o777, mode, "{path}");
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let world = three_of_five();
    for arguments in ["report runs --json", "report runs", "view --port 0", "--help", "schema task", "completions bash"]
    {
        world.sh(&format!("$SEALRUN {arguments} > /dev/full")).exits(2).says("cannot write to stdout: No space left");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(world.command("report runs --json").stdout(writer).status().unwrap().success());
}

#[test]
fn whatever_an_agent_wrote_stays_text() {
    let (world, mut browser) = (world!(), browser!());
    world.write("secret", "the host's own words");
    let name = HOSTILE.replace('/', "|");
    let case = task()
        .modes(&[Mode::Shared])
        .file("solution/text", HOSTILE)
        .file("solution/name", &name)
        .file("tests/reward.json", &json!({HOSTILE: 0, "plain": 1}).to_string())
        .agent("cat /solution/text; cp /solution/text \"/app/$(cat /solution/name)\"; echo > /app/swapped")
        .grader("cp /tests/reward.json .; cat /solution/text");
    case.write(&world, "task");
    world.sealrun("run task --agent reference --out runs/a").exits(0);
    let dir = "runs/a/trials/task-1";
    world.write(&format!("{dir}/trajectory.json"), &transcript(HOSTILE, &[HOSTILE]));
    // sealrun stores no links, but a folder that an agent had mounted may hold them.
    for file in ["setup.log", "changes/app/swapped"] {
        let _ = std::fs::remove_file(world.path(dir).join(file));
        std::os::unix::fs::symlink(world.path("secret"), world.path(dir).join(file)).unwrap();
    }
    let said = world.sealrun("report runs/a --html page.html");
    assert!(!(world.read("page.html") + &said.exits(0).stdout).contains(['\u{1b}', '\u{202e}']));

    let viewer = Viewer::start(&world, "runs/a");
    for served in [false, true] {
        if served {
            browser.visit(&viewer.url());
        } else {
            browser.open(&world.path("page.html"));
        }
        let is_inert = "!window.hit && !document.querySelector('#hit, img, u') && document.scripts.length == 1";
        assert!(browser.texts(".grid code").contains(&SHOWN.into()));
        assert_eq!(browser.eval(is_inert), true);
        browser.eval("q('.trials th a').click()");
        browser.wait("!!q('.trial') && document.readyState == 'complete'");
        browser.eval("document.querySelectorAll('details').forEach((it) => it.open = true)");
        for place in
            [".check.no", ".said", ".thought pre", ".call pre", ".result pre", ".files pre", "[id$=grader] pre"]
        {
            assert!(
                browser.texts(place).iter().any(|text| text.contains(SHOWN)),
                "{place}: {:?}",
                browser.texts(place)
            );
        }
        assert!(browser.texts(".files code").contains(&format!("/app/{}", SHOWN.replace('/', "|"))));
        let text = browser.texts("main").concat();
        assert!(text.matches("a link, which is never followed").count() == 2 && !text.contains("own words"));
        assert_eq!(browser.eval(is_inert), true);
    }
    let outside =
        |url: &&String| !url.ends_with("/page.html") && !url.starts_with(&viewer.url()) && !url.starts_with("data:");
    assert_eq!((browser.requests.iter().find(outside), &browser.errors), (None, &vec![]));
    // Were markup ever to get in, the policy would still keep it from running.
    browser.eval("document.body.setAttribute('style', 'color: red'); document.body.innerHTML = '<b id=hit>'");
    assert_eq!(browser.eval("!q('#hit') && getComputedStyle(document.body).color != 'rgb(255, 0, 0)'"), true);
}

#[test]
fn a_page_works_by_keyboard() {
    let (world, mut browser) = (three_of_five(), browser!());
    world.sealrun("report runs --html page.html").exits(0);
    browser.open(&world.path("page.html"));
    let mut press = |keys: &str, arrives: &str| {
        browser.press(keys);
        browser.wait(&format!("const at = document.activeElement; {arrives}"));
    };
    press("Tab", "at.innerText == 'Skip to the results' && at.getBoundingClientRect().top > 0");
    press("Enter", "at.id == 'main'");
    press("j j Enter", "at.matches('summary') && !q('.grid')");
    press("Enter", "!!q('.grid')");
    press("Tab", "at.matches('.grid thead a') && getComputedStyle(at).outlineStyle == 'solid'");
    press("ArrowRight ArrowDown ArrowDown ArrowUp ArrowLeft", "at.title == 'login-2: failed'");
    press("Enter", "!q('#overview') && at.closest('mark')?.innerText.trim() == 'FAILED test_login.py::expires'");
    press("]", "q('h1').innerText == 'login-3 passed'");
    press("j j", "at.ariaLabel == 'Step 2'");
    press("Escape", "!q('.trial') && at.innerText == 'login-3'");
    press("k Tab", "at.innerText == 'read git history'");
    press("Enter", "q('h1').innerText == 'login-2 failed' && at.closest('.turn').innerText.includes('git log')");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
fn a_key_that_overtakes_a_change_of_address_still_counts() {
    // A busy browser handles waiting keys before it announces the new address. Keys sent in one go always come first.
    const TYPE_AHEAD: &str = "addEventListener('hashchange', () => window.isAnnounced = true);
        for (const key of ']jj') dispatchEvent(new KeyboardEvent('keydown', {key}))";
    let (world, mut browser) = (three_of_five(), browser!());
    world.sealrun("report runs --html page.html").exits(0);
    browser.open(&world.path("page.html"));
    browser.eval("q('.trials th a').click()");
    browser.wait("document.activeElement.matches('.trial') && q('h1').innerText == 'login-1 passed'");
    browser.eval(TYPE_AHEAD);
    browser.wait("!!window.isAnnounced");
    assert_eq!(
        browser.eval("[q('h1').innerText, document.activeElement.ariaLabel]"),
        json!(["login-2 failed", "Step 2"])
    );
}

#[test]
fn a_history_is_legible_in_both_themes_and_in_a_narrow_window() {
    // The page's lightness, and the lowest contrast of any text with what lies behind it, as WCAG measures those.
    const MEASURE: &str = "const pen = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
        const light = (colours) => {
            for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const behind = (it) => it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : [];
        const contrast = (it) => Math.exp(Math.abs(Math.log(light([getComputedStyle(it).color]) / light(behind(it)))));
        const texts = qs('body :not(svg, svg *)').filter((it) => [...it.childNodes].some((node) => node.data?.trim()));
        [light(behind(document.body)) > 0.5 ? 'light' : 'dark', texts.length > 30, texts.filter((it) => contrast(it) < 4.5).map((it) => it.outerHTML)]";
    let (world, mut browser) = (World::empty(), browser!());
    store_run(&world, "a", 6, &[false; 6]);
    store_run(&world, "bb", 6, &[true; 6]);
    world.sealrun("history login --html page.html").exits(0);
    browser.open(&world.path("page.html"));
    assert_eq!(browser.texts(".versions b"), ["0%", "100%"]);
    assert_eq!(browser.eval("qs('.chart .cliff').length"), 1);
    let dots = "const band = q('.chart .band').getBBox(); qs('.chart .rate').map((it) => it.getBBox().y > band.y)";
    assert_eq!(browser.eval(dots), json!([true, false]));
    for shown in ["#overview", ".trial"] {
        browser.wait(&format!("document.querySelectorAll('details').forEach((it) => it.open = true); !!q('{shown}')"));
        for scheme in ["light", "dark"] {
            browser.call(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            assert_eq!(browser.eval(MEASURE), json!([scheme, true, []]));
        }
        for width in [340, 800, 1000] {
            browser.resize(width);
            let cut = "qs('html, .card').filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.outerHTML.slice(0, 99))";
            assert_eq!(browser.eval(cut), json!([]), "{shown} at {width}");
        }
        browser.eval("q('.trials th a')?.click()");
    }
    browser.press("t");
    assert_eq!(browser.eval(MEASURE)[0], "light");
}

#[test]
fn the_viewer_follows_a_run_and_keeps_the_readers_place() {
    let (world, mut browser) = (World::empty(), browser!());
    std::fs::create_dir(world.path("runs")).unwrap();
    let viewer = Viewer::start(&world, "");
    browser.visit(&viewer.url());
    assert!(browser.texts("main")[0].contains("no results here yet"));
    store_run(&world, "a", 3, &[true]);
    browser.wait("!!q('.rates')?.innerText.includes('2 unfinished')");
    browser.press("j Enter");
    browser.wait("q('.progress')?.innerText.includes('1 of 3') && document.readyState == 'complete'");
    browser.press("j j Enter");
    browser.eval("window.isSame = true");
    store(&world, "a", 2, false);
    store(&world, "a", 3, true);
    browser.wait("!q('.progress')");
    assert_eq!(browser.texts(".rates b"), ["67%"]);
    assert_eq!(browser.eval("isSame && document.activeElement.matches('details:not([open]) > summary')"), true);
    assert_eq!(browser.errors, [""; 0]);
    drop(viewer);
    browser.wait("q('#live').innerText == 'stopped'");
}

#[test]
fn an_audits_finding_comes_with_a_command_that_reproduces_it() {
    let (world, mut browser) = (world!(), browser!());
    let case = task().modes(&[Mode::Separate]).wants("test -e /app/answer");
    case.write(&world, "task");
    world.sealrun("audit task -n 1 --mutations 0 --wait 0 --out audit").exits(1);
    std::fs::rename(world.path("audit"), world.path("it's moved")).unwrap();
    let viewer = Viewer::start(&world, ".");
    browser.visit(&viewer.url());
    assert_eq!(browser.texts(".verdict"), ["flawed"]);
    browser.press("j Enter");
    browser.wait("!!q('.finding')");
    assert_eq!(browser.texts(".finding header code")[0], "cheat/hollow-output");
    assert_eq!(browser.eval("document.querySelector('.reproducer pre').textContent.includes('/app/answer')"), true);
    let command = browser.texts(".command")[0].replacen("sealrun", "$SEALRUN", 1);
    world.sh(&format!("{command} --json")).shows(json!({"trials": [{"passed": true}]}));
}
