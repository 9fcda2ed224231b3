//! Jobs whose coordinator or srun has died.
