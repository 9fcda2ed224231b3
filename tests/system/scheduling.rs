//! No CPU idles beside a task that could use it, and a broken node costs only itself.
