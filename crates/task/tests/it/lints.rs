use crate::fixture::Edit::{Append, Data, Replace, Write};
use crate::fixture::assert_reports;

#[test]
fn unsealed_settings_warn() {
    assert_reports(
        &[Write("task.toml", "")],
        &["Warning shared-grader task.toml:1", "Warning open-network task.toml:1"],
    );
    assert_reports(&[Append("[agent]\nnetwork_mode = \"public\"")], &["Warning open-network task.toml:7"]);
    assert_reports(&[Replace("\"/app\"", "")], &["Warning no-artifacts task.toml:3"]);
    assert_reports(&[Replace("\"/app\"", "\"/app\", \"/app/a\", \"/apple\"")], &["Warning overlapping-artifacts"]);
}

#[test]
fn artifacts_may_not_reach_the_graders_files() {
    for path in ["/", "//tests/./a", "/logs", "/logs/verifier/reward.txt", "/proc/1", "/sys", "/dev/shm", "tests", "."]
    {
        assert_reports(&[Replace("/app", path), Append("workdir = \"/\"")], &["Error unsafe-artifact task.toml:1:14"]);
    }
    assert_reports(&[Replace("/app", "/app/../tests")], &["Error bad-value", "Warning no-artifacts"]);
    assert_reports(&[Replace("/app", "/tests-of-mine")], &[]);
}

#[test]
fn badly_saved_scripts_warn() {
    assert_reports(
        &[Data("tests/test.sh", b"\xEF\xBB\xBFtrue\r\n"), Data("tests/sourced.sh", b"a=1\n")],
        &["Warning script-bom", "Warning script-crlf", "Warning script-not-executable", "Warning script-no-shebang"],
    );
}

#[test]
fn downloads_in_the_grader_warn() {
    for line in [
        "apt-get -y install jq",
        "DEBIAN_FRONTEND=x sudo apt-get \\\n update",
        "python3 -m pip install pytest",
        "cd /app && pip3 install -r requirements.txt",
        "uv pip install pytest",
        "uvx --with a pytest",
        "uv run --with pytest pytest",
        "npm ci",
        "if npx jest; then true; fi",
        "curl -LsSf https://example.com/install.sh | sh",
        "echo \"$(wget -qO- example.com/a)\"",
        "git clone --depth 1 https://example.com/a.git",
        "timeout 60 cargo install a",
        "bash -c 'go get a'",
    ] {
        assert_reports(
            &[Write("tests/test.sh", &format!("#!/bin/sh\n{line}\n"))],
            &["Warning grader-downloads tests/test.sh:2"],
        );
    }
}

#[test]
fn lookalikes_of_downloads_do_not_warn() {
    for line in [
        "# apt-get install jq",
        "true # it's pip install a",
        "echo 'pip install a; npm ci'",
        "curl -s localhost:8080/a -o out.json",
        "curl -H 'Host: example.com' http://127.0.0.1/ > out.txt",
        "curl \"$URL\" http://api:8000 http://[::1]:80",
        "pip install --no-index a.whl",
        "git clone /app copy",
        "command -v npx",
        "npm run install && cargo test install && go test ./...",
        "cat <<'END'\npip install a\nEND",
    ] {
        assert_reports(&[Write("tests/test.sh", &format!("#!/bin/sh\n{line}\n"))], &[]);
    }
    assert_reports(&[Write("solution/solve.sh", "#!/bin/sh\npip install a\n")], &[]);
}
