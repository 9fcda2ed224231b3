/* hwloc asks libudev only for the names of disks, and does without if it has no context. */
#include <stddef.h>

void *udev_new(void) { return NULL; }
void *udev_unref(void *udev) { return NULL; }
void *udev_device_new_from_subsystem_sysname(void *udev, const char *subsystem, const char *name) { return NULL; }
const char *udev_device_get_property_value(void *device, const char *key) { return NULL; }
void *udev_device_unref(void *device) { return NULL; }
