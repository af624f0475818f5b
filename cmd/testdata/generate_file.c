/* Usage: generate_file MODEL_OPTIONS JOB_OPTIONS PATH */
#include <stdio.h>

#include "reel.h"

int main(int argc, char **argv) {
    reel_pipeline pipeline;
    int code = argc == 4 ? reel_open(0, argv[1], &pipeline) : REEL_ERROR_REQUEST;
    if (code == REEL_OK) code = reel_generate_file(0, pipeline, argv[2], argv[3]);
    fputs(reel_error(), stderr);
    return code;
}
