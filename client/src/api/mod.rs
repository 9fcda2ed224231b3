//! `hqt api`: JSON Lines on the standard streams, for programs in any language. `docs/api.md` has the protocol.

mod lag;

mod answers;

mod calls;
mod events;
mod requests;

pub mod session;
