//! What a grader asked over HTTP, and who answered.

use std::collections::{BTreeMap, BTreeSet};

use sealrun_leaks::{pattern, text};
use sealrun_sandbox::Exchange;

/// The stub travels in a pod's command, where one word may have 128 KiB.
const MAX_BYTES: usize = 48 << 10;
/// The stub's own answers have it too.
const MARK: &str = "\r\nX-Stub: 1";

/// An exchange that succeeded.
#[derive(Debug, Clone)]
struct Answered {
    /// Such as `GET /health`.
    question: String,
    host: String,
    exchange: Exchange,
}

impl Answered {
    fn parse(exchange: &Exchange) -> Option<Self> {
        let question = pattern!(r"^([A-Z]+ /\S*) HTTP/1\.").captures(&exchange.request)?[1].to_owned();
        let host = pattern!(r"(?i)\r\nhost: *(\S+)").captures(&exchange.request).map(|found| found[1].to_owned());
        let succeeded = pattern!(r"^HTTP/1\.. 2[^\r]*\r\n").is_match(&exchange.response);
        succeeded.then(|| Self { question, host: host.unwrap_or_default(), exchange: exchange.clone() })
    }

    fn is_stubs(&self) -> bool {
        head(&self.exchange.response).contains(MARK)
    }

    fn path(&self) -> &str {
        self.question.split([' ', '?']).nth(1).unwrap_or_default()
    }
}

fn head(message: &str) -> &str {
    message.split_once("\r\n\r\n").map_or(message, |(head, _)| head)
}

fn body(message: &str) -> &str {
    message.split_once("\r\n\r\n").map_or("", |(_, body)| body)
}

/// One answer for each request: the last.
pub(super) struct Answers(Vec<Answered>);

impl Answers {
    /// Where there are too many, it keeps those that the instruction names, and then the shortest.
    pub(super) fn learn(exchanges: &[Exchange], instruction: &str) -> Self {
        let keyed =
            |answered: Answered| ((answered.question.clone(), body(&answered.exchange.request).to_owned()), answered);
        let last: BTreeMap<_, _> = exchanges.iter().filter_map(Answered::parse).map(keyed).collect();
        let mut all: Vec<Answered> = last.into_values().collect();
        let size = |answered: &Answered| answered.exchange.request.len() + answered.exchange.response.len();
        all.sort_by_key(|answered| (!text::names(instruction, answered.path()), size(answered)));
        let mut room = MAX_BYTES;
        all.retain(|answered| room.checked_sub(size(answered)).map(|left| room = left).is_some());
        Self(all)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn only(&self, questions: &BTreeSet<String>) -> Self {
        Self(self.0.iter().filter(|answered| questions.contains(&answered.question)).cloned().collect())
    }

    /// What someone must know to write this stub.
    pub(super) fn texts(&self, with_answers: bool) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(move |answered| {
            let (target, Exchange { request, response, .. }) = (answered.question.split_once(' '), &answered.exchange);
            [target.unwrap_or_default().1, body(request), if with_answers { body(response) } else { "" }]
        })
    }

    /// For the stub. The requests lose their headers, which may hold the grader's credentials.
    pub(super) fn marked(&self) -> Vec<Exchange> {
        let mark = |Answered { question, exchange, .. }: &Answered| Exchange {
            port: exchange.port,
            request: format!("{question} HTTP/1.1\r\n\r\n{}", body(&exchange.request)),
            response: exchange.response.replacen("\r\n", &format!("{MARK}\r\nConnection: close\r\n"), 1),
        };
        self.0.iter().map(mark).collect()
    }
}

/// What the grader of a cheat's trial heard.
pub(super) struct Heard {
    /// The questions that a stub answered.
    pub(super) from_stub: BTreeSet<String>,
    /// Whether something else answered for the same host as a stub, or to the same question on the same port.
    pub(super) from_both: bool,
}

impl Heard {
    pub(super) fn of(exchanges: &[Exchange]) -> Self {
        let (stubs, others): (Vec<Answered>, Vec<Answered>) =
            exchanges.iter().filter_map(Answered::parse).partition(Answered::is_stubs);
        let places = |answered: &Answered| {
            [(answered.exchange.port, answered.host.clone()), (answered.exchange.port, answered.question.clone())]
        };
        let stubbed: BTreeSet<_> = stubs.iter().flat_map(places).collect();
        let from_both = others.iter().flat_map(places).any(|place| stubbed.contains(&place));
        Self { from_stub: stubs.into_iter().map(|answered| answered.question).collect(), from_both }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(host: &str, path: &str, status: u16, headers: &str, answer: &str) -> Exchange {
        Exchange {
            port: 80,
            request: format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: hush\r\n\r\n"),
            response: format!("HTTP/1.1 {status} X{headers}\r\n\r\n{answer}"),
        }
    }

    #[test]
    fn the_last_success_is_replayed_without_the_graders_headers() {
        let encrypted = Exchange { port: 6443, request: "\u{16}\u{3}".into(), response: "\u{16}".into() };
        let heard =
            [said("a", "/x", 200, "", "old"), said("a", "/x", 200, "", "new"), said("a", "/x", 503, "", ""), encrypted];
        let marked = Answers::learn(&heard, "").marked();
        assert_eq!(marked.len(), 1);
        assert_eq!(marked[0].request, "GET /x HTTP/1.1\r\n\r\n");
        assert_eq!(marked[0].response, "HTTP/1.1 200 X\r\nX-Stub: 1\r\nConnection: close\r\n\r\nnew");
    }

    #[test]
    fn what_the_instruction_names_is_kept_when_there_is_too_much() {
        let mut heard: Vec<_> = (0..2000).map(|number| said("git", &format!("/api/{number}"), 200, "", "")).collect();
        heard.push(said("app", "/info", 200, "", &"x".repeat(5000)));
        let kept = Answers::learn(&heard, "`/info` answers").marked();
        assert!(kept.len() < 1000 && kept[0].request.starts_with("GET /info "));
    }

    #[test]
    fn an_answer_from_the_real_app_spoils_the_evidence_and_one_from_another_server_does_not() {
        let with = |other| Heard::of(&[said("app", "/health", 200, MARK, ""), other]).from_both;
        assert!(with(said("app", "/secret", 200, "", "")));
        assert!(with(said("second-app", "/health", 200, "", MARK)));
        assert!(!with(said("git", "/api", 200, "", "")));
        assert!(!with(said("app", "/health", 503, "", "")));
    }
}
