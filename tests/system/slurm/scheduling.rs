//! Broken nodes, priorities and large tasks across real nodes.
