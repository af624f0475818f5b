/* Uses all of reel.h as C or as C++, on the back end that its first argument names. It leaves frames.rgba and audio.f32.
 * The second has the options of a model whose audio is NaN. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "reel.h"

#define CHECK(holds) \
    if (!(holds)) fprintf(stderr, "line %d: %s; the last error: %s\n", __LINE__, #holds, reel_error()), exit(1)
#define FAILS(call, code, text) CHECK((call) == (code) && strstr(reel_error(), text))
#define REFUSED(call, text) FAILS(call, REEL_ERROR_REQUEST, text)

enum { width = 64, height = 32, frames = 9, frame_size = 4 * width * height };

/* Its width is rounded up, with a notice. */
static const char *job = "{\"prompt\": \"a red ball, caf\xc3\xa9\", \"width\": 60, \"height\": 32, \"video-frames\": 9, \"fps\": 100, \"steps\": 2}";

static reel_pipeline pipeline;
static reel_control control;
static pthread_t caller;

static struct {
    int notices, stages, steps, previews, decoded;
    uint8_t pixels[frames][frame_size];
} seen;

static void called(void *user) { CHECK(user == &seen && pthread_equal(pthread_self(), caller)); }

static void notice(void *user, const char *text) {
    called(user);
    seen.notices += strstr(text, "built-in demo") || strstr(text, "64x32x9");
}

static void progress(void *user, const char *stage, double fraction, int step, int steps) {
    reel_clip clip;
    called(user);
    seen.stages += fraction == 1;
    if (fraction == 1 && !strcmp(stage, "denoise")) {
        seen.steps = step + steps;
        REFUSED(reel_generate(0, pipeline, job, &clip), "callback");
        REFUSED(reel_free(pipeline), "callback");
    }
}

static void preview(void *user, int index, const uint8_t *pixels, int w, int h) {
    called(user);
    CHECK(index == seen.previews++ && w == width && h == height && pixels[frame_size - 1] == 255);
}

static void frame(void *user, int index, const uint8_t *pixels, int w, int h) {
    called(user);
    CHECK(index == seen.decoded++ && w == width && h == height);
    memcpy(seen.pixels[index], pixels, frame_size);
}

static double get(reel_clip clip, const char *property) {
    double value;
    CHECK(reel_clip_get(clip, property, &value) == REEL_OK);
    return value;
}

static void keep(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static reel_clip generate(void) {
    static float samples[1 << 16];
    uint8_t pixels[frame_size];
    reel_clip clip;
    CHECK(reel_on_progress(control, progress, &seen) + reel_on_frame(control, frame, &seen) + reel_on_preview(control, preview, &seen) == 0);
    CHECK(reel_generate(control, pipeline, job, &clip) == REEL_OK);
    CHECK(seen.notices == 2 && seen.stages == 4 && seen.steps == 4 && seen.previews == 2 && seen.decoded == frames);
    CHECK(get(clip, "width") == width && get(clip, "height") == height && get(clip, "frames") == frames && get(clip, "fps") == 100);
    CHECK(get(clip, "sample-rate") == 48000 && get(clip, "channels") == 2);
    for (int i = 0; i < frames; i++) {
        CHECK(reel_clip_frame(clip, i, pixels, sizeof pixels) == REEL_OK && !memcmp(pixels, seen.pixels[i], sizeof pixels));
    }
    CHECK(reel_clip_sound(clip, samples, 1 << 16) == REEL_OK);
    keep("frames.rgba", seen.pixels, sizeof seen.pixels);
    keep("audio.f32", samples, sizeof(float) * (size_t)get(clip, "samples"));
    CHECK(reel_clip_save(control, clip, "caf\xc3\xa9.avi") == REEL_OK);
    return clip;
}

static void make_mistakes(reel_clip clip) {
    static char long_name[9000] = "{\"model\": \"";
    uint64_t made = 1;
    uint8_t pixels[frame_size];
    float sample;
    double value;
    int64_t seed;
    CHECK(reel_clip_seed(clip, &seed) == REEL_OK && seed == 42);
    REFUSED(reel_clip_seed(clip, NULL), "NULL");
    REFUSED(reel_clip_save_with(0, clip, "{\"batch-count\": 2}", "a.avi"), "one clip");
    REFUSED(reel_clip_save_with(0, clip, "{\"steps\": 2}", "a.avi"), "no option of reel_clip_save_with");
    REFUSED(reel_open(0, "{\"prompt\": \"a\"}", &made), "no option of reel_open");
    CHECK(made == 0);
    FAILS(reel_open(0, "{\"model\": \"absent.gguf\"}", &made), REEL_ERROR_MODEL, "absent.gguf");
    FAILS(reel_open(0, "{\"backend\": \"abacus\"}", &made), REEL_ERROR_DEVICE, "abacus");
    FAILS(reel_generate(0, pipeline, "{\"prompt\": \"a\", \"hires\": true}", &made), REEL_ERROR_MODEL, "hires-upscaler");
    FAILS(reel_generate_file(0, pipeline, job, "clip.txt"), REEL_ERROR_OUTPUT, "clip.txt");
    FAILS(reel_clip_save(0, clip, "one.png"), REEL_ERROR_OUTPUT, "9 frames");
    REFUSED(reel_generate(0, pipeline, NULL, &made), "{\"prompt");
    REFUSED(reel_generate(0, pipeline, "a fox", &made), "JSON");
    REFUSED(reel_generate(0, pipeline, "{\"prompt\": \"a\", \"steps\": -1}", &made), "steps");
    REFUSED(reel_generate_file(0, pipeline, "{\"prompt\": \"a\", \"output\": \"a.avi\"}", "b.avi"), "last argument");
    while (strlen(long_name) < 8000) strcat(long_name, "\xe9\x9b\xa8");
    CHECK(reel_open(0, strcat(long_name, ".gguf\"}"), &made) == REEL_ERROR_MODEL && strlen(reel_error()) > 1000);

    CHECK(reel_open(0, "{\"backend\": \"cpu\", \"max-ram\": \"1MiB\"}", &made) == REEL_OK);
    FAILS(reel_generate_file(0, made, job, "clip.avi"), REEL_ERROR_MEMORY, "needs");

    REFUSED(reel_open(0, NULL, NULL), "NULL");
    REFUSED(reel_generate(0, pipeline, NULL, NULL), "NULL");
    REFUSED(reel_generate_file(0, pipeline, NULL, NULL), "NULL");
    REFUSED(reel_control_new(NULL), "NULL");
    REFUSED(reel_clip_get(clip, "width", NULL), "NULL");
    REFUSED(reel_clip_get(clip, NULL, &value), "property");
    REFUSED(reel_clip_frame(clip, 0, NULL, frame_size), "NULL");
    REFUSED(reel_clip_frame(clip, 0, pixels, frame_size - 1), "room");
    REFUSED(reel_clip_frame(clip, -1, pixels, frame_size), "no frame");
    REFUSED(reel_clip_frame(clip, frames, pixels, frame_size), "no frame");
    REFUSED(reel_clip_sound(clip, &sample, 1), "room");
    REFUSED(reel_clip_sound(clip, NULL, (size_t)-1), "NULL");
    REFUSED(reel_clip_save(0, clip, NULL), "NULL");
    REFUSED(reel_generate(clip, pipeline, job, &made), "no control");
    REFUSED(reel_generate(0, clip, job, &made), "no pipeline");
    REFUSED(reel_clip_get(pipeline, "width", &value), "no clip");

    CHECK(reel_free(clip) == REEL_OK);
    const uint64_t bad[] = {0, clip, (uint64_t)-1};
    for (int i = 0; i < 3; i++) {
        REFUSED(reel_free(bad[i]), "freed");
        REFUSED(reel_cancel(bad[i]), "freed");
        REFUSED(reel_on_notice(bad[i], notice, NULL), "freed");
        REFUSED(reel_generate(0, bad[i], job, &made), "freed");
        REFUSED(reel_clip_frame(bad[i], 0, pixels, frame_size), "freed");
        REFUSED(reel_clip_save(0, bad[i], "a.avi"), "freed");
    }
}

static void *cancel(void *unused) {
    CHECK(!*reel_error()); /* this thread has had none */
    CHECK(reel_cancel(control) == REEL_OK);
    return unused;
}

static void cancel_from_thread(void *user, const char *stage, double fraction, int step, int steps) {
    pthread_t other;
    (void)stage, (void)fraction, (void)steps;
    CHECK(user == (void *)1 && step < 2);
    if (step == 1) CHECK(!pthread_create(&other, NULL, cancel, NULL) && !pthread_join(other, NULL));
}

static void *close_pipeline(void *unused) {
    CHECK(reel_free(pipeline) == REEL_OK);
    return unused;
}

static void have_closed(void *thread, int index, const uint8_t *pixels, int w, int h) {
    (void)pixels, (void)w, (void)h;
    if (index == 0) CHECK(!pthread_create((pthread_t *)thread, NULL, close_pipeline, NULL));
}

static void use_other_threads(void) {
    reel_clip clip;
    pthread_t closer;
    CHECK(reel_on_progress(control, cancel_from_thread, (void *)1) + reel_on_preview(control, NULL, NULL) == 0);
    FAILS(reel_generate_file(control, pipeline, job, "canceled.avi"), REEL_CANCELLED, "cancel");
    CHECK(reel_generate(control, pipeline, job, &clip) == REEL_CANCELLED);
    CHECK(reel_free(control) + reel_control_new(&control) + reel_on_preview(control, have_closed, &closer) == 0);
    CHECK(reel_generate(control, pipeline, "{\"prompt\": \"a\", \"width\": 32, \"height\": 32, \"video-frames\": 1, \"steps\": 2}", &clip) == REEL_OK);
    CHECK(!pthread_join(closer, NULL) && get(clip, "samples") == 0 && reel_clip_sound(clip, NULL, 0) == REEL_OK);
    REFUSED(reel_generate(0, pipeline, job, &clip), "freed");
}

static void block_output(void *path, const char *stage, double fraction, int step, int steps) {
    (void)fraction, (void)step, (void)steps;
    if (!strcmp(stage, "decode video")) mkdir((const char *)path, 0700);
}

/* A save that fails leaves the latents, and the message ends with their path. */
static void keep_latents(void) {
    static char path[] = "blocked.avi";
    reel_control blocking;
    CHECK(reel_control_new(&blocking) == REEL_OK);
    CHECK(reel_on_progress(blocking, block_output, path) == REEL_OK);
    FAILS(reel_generate_file(blocking, pipeline, job, path), REEL_ERROR_OUTPUT, "reel decode -o blocked.avi reel-");
    CHECK(remove(strrchr(reel_error(), ' ') + 1) == 0);
    CHECK(remove(path) == 0);
    CHECK(reel_free(blocking) == REEL_OK);
}

static void lose_audio(const char *options) {
    reel_clip clip;
    CHECK(reel_open(0, options, &pipeline) == REEL_OK);
    FAILS(reel_generate(0, pipeline, job, &clip), REEL_ERROR_SOUND_LOST, "kept without it");
    CHECK(get(clip, "frames") == frames && get(clip, "samples") == 0);
}

int main(int argc, char **argv) {
    char options[100];
    CHECK(argc == 3 && reel_version() == REEL_VERSION);
    snprintf(options, sizeof options, "{\"backend\": \"%s\", \"precision\": \"f32\"}", argv[1]);
    caller = pthread_self();
    CHECK(reel_control_new(&control) == REEL_OK && reel_on_notice(control, notice, &seen) == REEL_OK);
    CHECK(reel_open(control, options, &pipeline) == REEL_OK);
    make_mistakes(generate());
    keep_latents();
    use_other_threads();
    lose_audio(argv[2]);
    return 0;
}
