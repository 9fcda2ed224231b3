//! `hqt log`, `-v` and `HQT_LOG`.
