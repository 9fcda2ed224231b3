/* Another site's SPANK plugin. --colour=NAME and --shiny reach the tasks as COLOUR and SHINY. */
#include <slurm/spank.h>
#include <stddef.h>
#include <string.h>

SPANK_PLUGIN(other, 1)

static char colour[64];
static int is_shiny;

static int take_option(int is_colour, const char *value, int is_remote) {
    if (is_colour)
        strncpy(colour, value, sizeof colour - 1);
    else
        is_shiny = 1;
    return 0;
}

static struct spank_option options[] = {
    {"colour", "NAME", "A colour", 1, 1, take_option},
    {"shiny", NULL, "Make it shine", 0, 0, take_option},
};

int slurm_spank_init(spank_t spank, int count, char **arguments) {
    return spank_option_register(spank, &options[0]) || spank_option_register(spank, &options[1]);
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments) {
    if (colour[0])
        spank_setenv(spank, "COLOUR", colour, 1);
    if (is_shiny)
        spank_setenv(spank, "SHINY", "yes", 1);
    return 0;
}
