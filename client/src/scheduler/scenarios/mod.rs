//! Stories about the scheduler, each on a virtual clock. The simulation's rules are checked all along.

mod broken_nodes;
mod large_tasks;
mod order;
mod troubled_nodes;
