//! The real scheduler and the real node states on a virtual clock, for stories and seeded histories.

mod histories;
mod node;
mod plan;
mod rules;
mod world;

pub use self::node::machine;
pub use self::plan::{GIB, Plan, seconds, tasks};
pub use self::world::World;
