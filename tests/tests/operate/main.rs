//! Operating an instance: its control, its limits and its exits.

mod control;
mod limits;
mod network;
mod scene;
