//! Not pure: the histories read their seeds from variables.
//!
//! The real coordinator, in a world of virtual nodes, disks and Slurm, on a virtual clock.
//!
//! The [`World`](world::World) moves on in ticks. Its nodes are built around the executor's real
//! `NodeState` and `Lease`, and a second coordinator waits for the real verdict on the first. All
//! the while the [`Referee`](referee::Referee) holds what really happens against the five rules of
//! `docs/architecture.md`.
//!
//! `stories` are single troubles with the exact outcome. `histories` are random mixes of troubles.

mod script;
mod time;

mod disk;
mod link;
mod setup;

mod process;

mod node;

mod slurm;

mod site;

mod idleness;

mod referee;

mod claimant;
mod launcher;
mod trouble;

mod owner;

mod clients;

mod world;

mod histories;
mod stories;
