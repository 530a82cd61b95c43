//! `sedge image` and `sedge commit`, on small images that are built here.

mod archives;
mod build;
mod cache;
mod commit;
mod layers;
mod registry;
mod scene;
mod server;
mod status;
