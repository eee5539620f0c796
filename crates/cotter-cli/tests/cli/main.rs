//! The conventions that all of the `cotter` command's tools share.

mod attaching;
mod debugging;
mod errors;
mod following;
mod hardship;
mod help;
mod launching;
mod opcodemix;
mod reports;
mod scratch;
