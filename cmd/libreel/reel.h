/* reel generates video with audio, and images, from a prompt. `make lib` builds the library for this header.
 *
 * Nothing here will change or go. Later releases may add functions, options, properties, stages and error codes.
 * All text is UTF-8. Any thread may call any function. The library never prints and never ends the process.
 * It cannot be unloaded, nor used in the child of a fork.
 */
#ifndef REEL_H
#define REEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* This number grows by one with each release that adds to the header. reel_version gives the library's. */
#define REEL_VERSION 2
int reel_version(void);

/* All other functions that return an int give one of these, which are the exit codes of the reel command. */
enum {
    REEL_OK = 0,
    REEL_ERROR_OTHER = 1,
    REEL_ERROR_REQUEST = 2, /* a wrong option, argument or handle, or an input that cannot be read */
    REEL_ERROR_MODEL = 3,
    REEL_ERROR_OUTPUT = 4,
    REEL_ERROR_MEMORY = 5,
    REEL_ERROR_DEVICE = 6,
    REEL_ERROR_NOT_FINITE = 7,
    REEL_ERROR_SOUND_LOST = 8, /* the frames are good, and were returned or saved without audio */
    REEL_CANCELLED = 130
};

/* The message of this thread's last error, or "". It lasts until the thread's next error, or its end. */
const char *reel_error(void);

/* No handle is 0, and none is given out twice. One that is 0, freed or of another kind is a REEL_ERROR_REQUEST.
 * A function that makes a handle sets it to 0 if it fails, other than with REEL_ERROR_SOUND_LOST. */
typedef uint64_t reel_pipeline; /* a model on a device */
typedef uint64_t reel_clip;     /* a video and its audio in memory; an image is a clip of one frame */
typedef uint64_t reel_control;  /* the callbacks of some calls, and the means to cancel them */

/* Frees any handle. For a pipeline it waits for the call in progress, and then releases the device and the files.
 * A control is canceled; its callbacks may still run until the calls that were given it have returned. */
int reel_free(uint64_t handle);

/* Options are a JSON object whose keys are the long flags of `reel generate`. NULL is {}. A value is a string, a
 * number or a boolean; a list, and a flag that may be repeated, also take an array; null is the default.
 * Where a function takes a control, 0 means none. */

/* Loads a model, after any download. The options name its files and the device, as in
 * {"model": "ComfyUI/models", "backend": "vulkan"}. With no model named it is the built-in demo.
 * "threads" holds for all pipelines. */
int reel_open(reel_control control, const char *options, reel_pipeline *pipeline);

/* Makes a clip. The options say what to make, as in {"prompt": "a fox", "seed": 7, "init-img": "fox.png"}.
 * The calls on one pipeline take turns. If decoding fails after sampling, the latents are saved in the temporary
 * folder, and the message has the `reel decode` command that finishes them. A canceled call saves nothing. */
int reel_generate(reel_control control, reel_pipeline pipeline, const char *options, reel_clip *clip);

/* Makes a clip and saves it as reel_clip_save does. The path is checked before the work, and frames are written while
 * later ones decode. It also takes the options of the output, such as "batch-count" and "quality". If decoding or
 * saving fails, the latents are saved as by reel_generate, but beside the path if possible. */
int reel_generate_file(reel_control control, reel_pipeline pipeline, const char *options, const char *path);

/* Gives a property: "width", "height", "frames", "fps", "sample-rate", "channels", or "samples", the number in all
 * channels together. Without audio the last three are 0. */
int reel_clip_get(reel_clip clip, const char *property, double *value);

/* Gives the seed that made the clip, which a negative "seed" leaves to chance. Since version 2. */
int reel_clip_seed(reel_clip clip, int64_t *seed);

/* Copies a frame, counted from 0, into size bytes, which must be at least 4 * width * height. Pixels are red, green,
 * blue and alpha, which is not premultiplied, and is 255 unless the model makes transparent images. Rows run from the
 * top, with no gap between them. */
int reel_clip_frame(reel_clip clip, int index, uint8_t *pixels, size_t size);

/* Copies the audio into count floats, which must be at least "samples". They lie from -1 to 1, with the channels
 * interleaved. */
int reel_clip_sound(reel_clip clip, float *samples, size_t count);

/* Writes the format that the extension names: .mp4, .webm, .avi, .gif, .webp, .png, .jpg, .wav or frame_%04d.png.
 * A file appears, or replaces another, only when it is whole. It never replaces an input of the clip, and a frame or a
 * WAV beside the frames replaces only what was saved to the same path before. */
int reel_clip_save(reel_control control, reel_clip clip, const char *path);

/* reel_clip_save with the options of the output, such as "quality" and "video-codec". Since version 2. */
int reel_clip_save_with(reel_control control, reel_clip clip, const char *options, const char *path);

int reel_control_new(reel_control *control);

/* Ends the calls that were given the control, within a step, and all later ones. They return REEL_CANCELLED. */
int reel_cancel(reel_control control);

/* A callback runs on the thread that made the call, and its arguments last until it returns. It must return: no
 * exception or longjmp may leave it. It may use the library, but to generate with or free the pipeline that called it
 * is an error. Each setter replaces what later calls use, and NULL is no callback. */

/* The stage is "download", "encode", "text", "denoise", "upscale", "refine", "decode audio" or "decode video", and
 * fraction is how much of it is done, from 0 to 1. Only "denoise" and "refine" have steps: finished, and in all. */
typedef void (*reel_progress_callback)(void *user, const char *stage, double fraction, int step, int steps);
int reel_on_progress(reel_control control, reel_progress_callback callback, void *user);

/* A line about something that reel decides for the user, such as a rounded size. */
typedef void (*reel_notice_callback)(void *user, const char *text);
int reel_on_notice(reel_control control, reel_notice_callback callback, void *user);

/* Pixels as for reel_clip_frame: each frame as soon as it is decoded, or a small preview after each step. Both are
 * counted from 0. Previews take time. */
typedef void (*reel_frame_callback)(void *user, int index, const uint8_t *pixels, int width, int height);
int reel_on_frame(reel_control control, reel_frame_callback callback, void *user);
int reel_on_preview(reel_control control, reel_frame_callback callback, void *user);

#ifdef __cplusplus
}
#endif

#endif
