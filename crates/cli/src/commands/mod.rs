//! One file for each subcommand, with its arguments and its `run`.

pub(crate) mod agent;
pub(crate) mod audit;
pub(crate) mod build;
pub(crate) mod calibrate;
pub(crate) mod cheat;
pub(crate) mod check;
pub(crate) mod compare;
pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod env;
pub(crate) mod experiment;
pub(crate) mod export;
pub(crate) mod gc;
pub(crate) mod helper;
pub(crate) mod history;
pub(crate) mod image;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod manual;
pub(crate) mod plant;
pub(crate) mod regrade;
pub(crate) mod report;
pub(crate) mod resume;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod shell;
pub(crate) mod view;

pub(crate) type Answer = Result<crate::failure::Status, crate::failure::Failure>;
