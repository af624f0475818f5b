/* Generates a video with the built-in demo model.
 *
 *     make lib
 *     cc examples/c/generate.c -Ibuild -Lbuild -lreel -Wl,-rpath,"$PWD/build" -o build/generate
 *     build/generate '{"prompt": "a red ball moving left"}' ball.mp4
 */
#include <stdio.h>
#include <stdlib.h>

#include "reel.h"

static void check(int code) {
    if (code != REEL_OK) {
        fprintf(stderr, "%s\n", reel_error());
        exit(code);
    }
}

static void show(void *user, const char *stage, double fraction, int step, int steps) {
    (void)step, (void)steps;
    if (fraction == 1) fprintf((FILE *)user, "%s is done\n", stage);
}

int main(int argc, char **argv) {
    reel_control control;
    reel_pipeline pipeline;
    if (argc != 3) {
        fprintf(stderr, "usage: %s OPTIONS FILE\n", argv[0]);
        return REEL_ERROR_REQUEST;
    }
    check(reel_control_new(&control));
    check(reel_on_progress(control, show, stdout));
    check(reel_open(control, "{}", &pipeline));
    check(reel_generate_file(control, pipeline, argv[1], argv[2]));
    check(reel_free(pipeline));
    check(reel_free(control));
    return 0;
}
