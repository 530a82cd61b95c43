//! Operating an instance: its control, its limits, its exits and its devices.

mod control;
mod devices;
mod limits;
mod network;
mod scene;
