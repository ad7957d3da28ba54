//! Finds the images that a Dockerfile names, and rewrites it to name them by id. The rest is buildah's to read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use super::stage::Stage;
use super::syntax::Syntax;
use super::variables::Variables;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::image::Document;
use crate::name::Name;

/// The name of a build context that holds nothing, which buildah must be given.
pub(super) const EMPTY_CONTEXT: &str = "sealrun-empty";

enum Piece {
    Text(String),
    Image(Name),
    /// Follows a `FROM` instruction.
    StageStart,
    /// Follows the word `RUN`.
    RunFlags,
    /// Comes before each `FROM` but the first.
    StageEnd,
    /// Comes before a `RUN` that mounts files of the context, a stage or an image.
    BeforeMount,
    /// A `VOLUME` instruction.
    Volume(String),
    /// Comes before a `WORKDIR`, with its path and the stage as it is there.
    BeforeWorkdir(String, Stage),
}

/// The text for each such piece.
#[derive(Default)]
struct Additions<'a> {
    stage_start: &'a str,
    run_flags: &'a str,
    stage_end: &'a str,
    before_mount: &'a str,
    /// One for each image, if the text is for buildah.
    buildah_bases: Option<&'a [Document]>,
}

pub(super) struct Dockerfile {
    /// With no byte-order mark and no CRLF.
    pub(super) text: String,
    /// What it uses that not every builder knows.
    pub(super) syntax: BTreeSet<Syntax>,
    /// The variables that `ARG` and `ENV` set.
    pub(super) declared: HashSet<String>,
    pieces: Vec<Piece>,
    /// Each with its name in lower case.
    stages: Vec<(Option<String>, Stage)>,
}

/// What the instructions so far have defined.
struct Scope<'a> {
    arguments: &'a BTreeMap<String, String>,
    /// Set before the first `FROM`; the only ones that a `FROM` sees.
    global: Variables,
    stage: Option<Variables>,
    stage_names: HashSet<String>,
}

impl Dockerfile {
    pub(super) fn read(file: &Path, arguments: &BTreeMap<String, String>) -> Result<Self> {
        let bad = |reason: String| Error::BadDockerfile { file: file.to_owned(), reason };
        let bytes = fs::read(file).map_err(|error| bad(error.to_string()))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
        let mut this = Self {
            text: text.clone(),
            syntax: BTreeSet::new(),
            declared: HashSet::new(),
            pieces: Vec::new(),
            stages: Vec::new(),
        };
        let mut scope = Scope { arguments, global: Variables::built_in(), stage: None, stage_names: HashSet::new() };

        let lines: Vec<_> = text.lines().collect();
        let escape = escape_character(&lines);
        let mut next = 0;
        while next < lines.len() {
            let (instruction, length) = join(&lines[next..], escape);
            let words: Vec<_> = instruction.split_whitespace().collect();
            let rewritten = this.note(&words, &instruction, &mut scope);
            if !rewritten.map_err(|error| bad(format!("line {}: {error}", next + 1)))? {
                this.keep_instruction(&lines[next..next + length], &words, escape);
            }
            next += length;
            // A heredoc's lines are not instructions, though Python's `from x import y` looks like one.
            for marker in heredoc_markers(&words) {
                let Some(end) = lines[next..].iter().position(|line| line.trim_start_matches('\t') == marker) else {
                    break;
                };
                this.syntax.insert(Syntax::Heredoc);
                this.keep(&lines[next..=next + end]);
                next += end + 1;
            }
        }
        if scope.stage.is_none() { Err(bad("it has no FROM instruction".into())) } else { Ok(this) }
    }

    /// The images named by `FROM`, `COPY --from` and `RUN --mount`, in order, with repeats.
    pub(super) fn images(&self) -> impl Iterator<Item = &Name> {
        self.pieces.iter().filter_map(|piece| if let Piece::Image(name) = piece { Some(name) } else { None })
    }

    /// The stage of this name, or else the last.
    pub(super) fn stage(&self, name: Option<&str>) -> &Stage {
        let named = name.and_then(|name| self.stage_named(name));
        named.unwrap_or_else(|| &self.stages.last().expect("a Dockerfile has a stage").1)
    }

    fn stage_named(&self, name: &str) -> Option<&Stage> {
        let name = Some(name.to_lowercase());
        self.stages.iter().rev().find(|(other, _)| *other == name).map(|(_, stage)| stage)
    }

    /// The text with each of [`Self::images`] replaced by an id. `inputs` is a digest of all that the build is given.
    ///
    /// buildah 1.28 reuses a `RUN` though what it mounts has changed, and mounts a stage without its last step if that was
    /// cached. A label before the one and after the other mends both.
    ///
    /// Unlike Docker, it also discards what a step writes in a volume, so the volumes are declared last. And it makes a
    /// `WORKDIR` root's, so an empty `COPY` first makes that the user's.
    pub(super) fn pinned(&self, ids: &[Digest], bases: &[Document], inputs: &Digest) -> String {
        let label = format!("LABEL sealrun.inputs={}\n", inputs.hex());
        let has_mount = self.pieces.iter().any(|piece| matches!(piece, Piece::BeforeMount));
        let stage_end = if has_mount { "LABEL sealrun.stage=done\n" } else { "" };
        let additions =
            Additions { before_mount: &label, stage_end, buildah_bases: Some(bases), ..Additions::default() };
        self.render(&mut ids.iter().map(Digest::hex), &additions) + &self.stage(None).volumes.concat()
    }

    /// The text with other names for [`Self::images`], `lines` at the start of each stage, and `flags` on each `RUN`.
    /// A `syntax` directive is left out, as buildah ignores it: it would pull a program and have that do the build.
    pub(super) fn rewritten(&self, names: &[String], lines: &str, flags: &str) -> String {
        let text = self.render(
            &mut names.iter().map(String::as_str),
            &Additions { stage_start: lines, run_flags: flags, ..Additions::default() },
        );
        let is_syntax = |line: &&str| {
            let directive = line.trim_start().strip_prefix('#').and_then(|line| line.split_once('='));
            directive.is_some_and(|(key, _)| key.trim().eq_ignore_ascii_case("syntax"))
        };
        let syntax = text.split_inclusive('\n').take_while(|line| line.trim_start().starts_with('#')).find(is_syntax);
        syntax.map_or_else(|| text.clone(), |line| text.replacen(line, "", 1))
    }

    fn render<'a>(&'a self, names: &mut dyn Iterator<Item = &'a str>, additions: &Additions<'a>) -> String {
        let mut rendered = String::new();
        for piece in &self.pieces {
            match (piece, additions.buildah_bases) {
                (Piece::Text(text), _) | (Piece::Volume(text), None) => rendered += text,
                (Piece::Image(_), _) => rendered += names.next().expect("there is a name for each image"),
                (Piece::StageStart, _) => rendered += additions.stage_start,
                (Piece::RunFlags, _) => rendered += additions.run_flags,
                (Piece::StageEnd, _) => rendered += additions.stage_end,
                (Piece::BeforeMount, _) => rendered += additions.before_mount,
                (Piece::BeforeWorkdir(path, stage), Some(bases)) if self.has_workdir_of_other_user(bases) => {
                    rendered += &stage.copy_that_makes(path, bases);
                }
                (Piece::Volume(_), Some(_)) | (Piece::BeforeWorkdir(..), _) => {}
            }
        }
        rendered
    }

    /// buildah makes a `WORKDIR` only when a step needs it. So root's must then be made too, or a later user would get them.
    fn has_workdir_of_other_user(&self, bases: &[Document]) -> bool {
        self.pieces
            .iter()
            .any(|piece| matches!(piece, Piece::BeforeWorkdir(_, stage) if stage.other_user(bases).is_some()))
    }

    fn keep_instruction(&mut self, lines: &[&str], words: &[&str], escape: char) {
        let text = lines.join("\n") + "\n";
        let (keyword, rest) = text.split_at_checked(text.len() - text.trim_start().len() + 3).unwrap_or(("", &text));
        self.push(keyword);
        let is_run = |word: &str| word.trim_start().eq_ignore_ascii_case("RUN");
        if words.first().is_some_and(|word| is_run(word)) && is_run(keyword) && rest.starts_with([' ', '\t', escape]) {
            self.pieces.push(Piece::RunFlags);
        }
        self.push(rest);
    }

    fn keep(&mut self, lines: &[&str]) {
        self.push(&(lines.join("\n") + "\n"));
    }

    fn push(&mut self, text: &str) {
        self.pieces.push(Piece::Text(text.to_owned()));
    }

    /// Takes in one instruction, and returns whether it has written a replacement for it.
    fn note(&mut self, words: &[&str], instruction: &str, scope: &mut Scope) -> Result<bool> {
        let Some((keyword, arguments)) = words.split_first() else { return Ok(false) };
        let (flags, operands) = arguments.split_at(arguments.iter().take_while(|word| word.starts_with("--")).count());
        let is_bind =
            |flag: &&str| flag.starts_with("--mount=") && (flag.contains("type=bind") || !flag.contains("type="));
        if flags.iter().any(is_bind) {
            self.pieces.push(Piece::BeforeMount);
        }
        let upper_case = keyword.to_ascii_uppercase();
        self.syntax.extend(Syntax::used_by(&upper_case, flags, instruction));
        let after_flags =
            words[..=flags.len()].iter().fold(instruction, |rest, word| &rest.trim_start()[word.len()..]).trim();
        if let Some((_, stage)) = self.stages.last_mut() {
            stage.note(&upper_case, flags, after_flags);
        }
        match (upper_case.as_str(), operands) {
            ("VOLUME", _) => {
                self.pieces.push(Piece::Volume(format!("{instruction}\n")));
                return Ok(true);
            }
            ("WORKDIR", _) if !self.stages.is_empty() => {
                self.pieces.push(Piece::BeforeWorkdir(after_flags.into(), self.stage(None).clone()));
            }
            ("ARG", _) => {
                for word in operands {
                    scope.stage.as_mut().unwrap_or(&mut scope.global).declare(word, scope.arguments);
                }
                self.declare(operands.iter().filter(|word| word.contains('=')));
            }
            ("ENV", [first, ..]) => self.declare(operands.iter().filter(|word| word.contains('=')).chain([first])),
            ("FROM", [image, rest @ ..]) => {
                if scope.stage.is_some() {
                    self.pieces.push(Piece::StageEnd);
                }
                // `--platform` is dropped: the store holds one image for each name, and it is this machine's.
                self.push("FROM ");
                let image = scope.global.expand(image);
                let position = self.images().count();
                self.refer(&image, scope)?;
                let stage = if self.images().count() > position {
                    Stage::on_image(position)
                } else {
                    self.stage_named(&image).cloned().unwrap_or_default()
                };
                self.stages.push((rest.get(1).map(|name| name.to_lowercase()), stage));
                if let [_, name] = rest {
                    scope.stage_names.insert(name.to_lowercase());
                }
                self.push(&format!(" {}\n", rest.join(" ").to_lowercase()));
                self.pieces.push(Piece::StageStart);
                scope.stage = Some(scope.global.clone());
                return Ok(true);
            }
            ("COPY" | "RUN", _) if flags.iter().any(|flag| flag.contains("from=")) => {
                self.push(keyword);
                if upper_case == "RUN" {
                    self.pieces.push(Piece::RunFlags);
                }
                for flag in flags {
                    self.push(" ");
                    self.rewrite_flag(flag, scope)?;
                }
                self.push(&format!(" {after_flags}\n"));
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn declare<'w>(&mut self, words: impl Iterator<Item = &'w &'w str>) {
        self.declared.extend(words.filter_map(|word| word.split('=').next()).map(str::to_owned));
    }

    /// Handles `--from=X` and `--mount=…,from=X,…`.
    fn rewrite_flag(&mut self, flag: &str, scope: &Scope) -> Result<()> {
        for (position, option) in flag.split(',').enumerate() {
            self.push(if position == 0 { "" } else { "," });
            match option.split_once("from=") {
                Some((start @ ("" | "--" | "--mount="), source)) => {
                    self.push(&format!("{start}from="));
                    self.refer(&scope.stage.as_ref().unwrap_or(&scope.global).expand(source), scope)?;
                }
                _ => self.push(option),
            }
        }
        Ok(())
    }

    fn refer(&mut self, source: &str, scope: &Scope) -> Result<()> {
        let stage = source.to_lowercase();
        if source == "scratch" || source.parse::<usize>().is_ok() || scope.stage_names.contains(&stage) {
            self.push(&stage);
        } else {
            self.pieces.push(Piece::Image(Name::parse(source)?));
        }
        Ok(())
    }
}

fn escape_character(lines: &[&str]) -> char {
    let mut directives = lines.iter().map_while(|line| line.strip_prefix('#')?.split_once('='));
    let backtick = directives.any(|(key, value)| key.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    if backtick { '`' } else { '\\' }
}

/// The first instruction with its continuations joined, and how many lines it takes. Empty for a comment.
fn join(lines: &[&str], escape: char) -> (String, usize) {
    let mut instruction = String::new();
    for (position, line) in lines.iter().enumerate() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            if position == 0 {
                return (instruction, 1);
            }
        } else if let Some(start) = line.trim_end().strip_suffix(escape) {
            instruction.push_str(start);
        } else {
            return (instruction + line, position + 1);
        }
    }
    (instruction, lines.len())
}

/// The words that end an instruction's heredocs.
fn heredoc_markers<'w>(words: &[&'w str]) -> Vec<&'w str> {
    if !words.first().is_some_and(|word| ["RUN", "COPY", "ADD"].iter().any(|known| word.eq_ignore_ascii_case(known))) {
        return Vec::new();
    }
    let marker = |(position, word): (usize, &&'w str)| {
        let rest = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
        let rest = rest.strip_prefix('-').unwrap_or(rest);
        let marker = if rest.is_empty() { *words.get(position + 1)? } else { rest };
        Some(marker.trim_matches(['"', '\''])).filter(|marker| !marker.is_empty() && !marker.contains('<'))
    };
    words.iter().enumerate().filter_map(marker).collect()
}
