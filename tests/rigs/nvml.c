/* Stands in for NVIDIA's libnvidia-ml.so.1, and reports the two PCI devices of rigs/guest as GPUs.
 * With NVML_MIG set, the second has two partitions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_FOUND = 6 };
enum { GPUS = 2, PARTITIONS = 2 };

typedef const struct device {
    const char *uuid;
    unsigned bus;
} *device;

static const struct device devices[GPUS + PARTITIONS] = {
    {"GPU-aaaaaaaa-0000", 0x41},
    {"GPU-bbbbbbbb-1111", 0x81},
    {"MIG-cccccccc-0000", 0},
    {"MIG-dddddddd-1111", 0},
};

/* nvmlPciInfo_t */
struct pci {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

static unsigned partitions_of(device gpu) {
    return gpu == &devices[1] && getenv("NVML_MIG") ? PARTITIONS : 0;
}

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = GPUS;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *found) {
    if (index >= GPUS) return INVALID_ARGUMENT;
    *found = &devices[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, device *found) {
    for (*found = devices; *found < devices + GPUS + PARTITIONS; ++*found)
        if (strcmp((*found)->uuid, uuid) == 0) return SUCCESS;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(device gpu, char *uuid, unsigned size) {
    snprintf(uuid, size, "%s", gpu->uuid);
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(device gpu, struct pci *pci) {
    if (gpu->bus == 0) return INVALID_ARGUMENT;
    *pci = (struct pci){.bus = gpu->bus};
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", gpu->bus);
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(device gpu, unsigned *count) {
    *count = partitions_of(gpu);
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device gpu, unsigned index, device *found) {
    if (index >= partitions_of(gpu)) return NOT_FOUND;
    *found = &devices[GPUS + index];
    return SUCCESS;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device partition, device *found) {
    if (partition->bus != 0) return INVALID_ARGUMENT;
    *found = &devices[1];
    return SUCCESS;
}
