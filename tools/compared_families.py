"""How compare.py runs Stable Diffusion, Z-Image and LTX. The other families' classes are in their own tools."""

from typing import Any

import diffusers
import ltx_folders
from comparison import Family, Options, as_tokens, watch


class StableDiffusion(Family):
    """Both programs sample with Euler, unless the folder is an LCM's."""

    defaults = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 7.0}

    def is_lcm(self) -> bool:
        return self.config("scheduler/scheduler_config.json")["_class_name"] == "LCMScheduler"

    def embeds_guidance(self) -> bool:
        return self.config("unet/config.json").get("time_cond_proj_dim") is not None

    def flags(self) -> Options:
        sampler, schedule = ("lcm", "lcm") if self.is_lcm() else ("euler", "discrete")
        guidance = {"guidance": self.args.cfg_scale, "cfg-scale": 1} if self.embeds_guidance() else None
        return {"sampling-method": sampler, "scheduler": schedule} | (guidance or self.guidance_flags())

    def load(self, **components: Any) -> Any:
        is_xl = (self.args.folder / "text_encoder_2").exists()
        return super().load(**{"add_watermarker": False} if is_xl else {"safety_checker": None})

    def run(self, pipe: Any) -> None:
        if not self.is_lcm():
            plain = {"timestep_spacing": "linspace", "use_karras_sigmas": False}
            pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config, **plain)

        def see_prompt(_: Any, __: Any, inputs: Options) -> None:
            self.stages["context.video"] = inputs["encoder_hidden_states"][-1]

        pipe.unet.register_forward_pre_hook(see_prompt, with_kwargs=True)
        negative = {} if self.embeds_guidance() else {"negative_prompt": self.args.negative_prompt}
        with watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(guidance_scale=self.args.cfg_scale, **negative)).images
        (video,) = samplings
        self.stages |= {"x0.video": as_tokens(video.first[1]), "latent.video": video.last[0]}
        if not self.is_lcm():  # whose scheduler has no sigmas
            self.stages["sigmas"] = video.sigmas


class ZImage(Family):
    defaults = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 1.0}

    def flags(self) -> Options:
        return self.guidance_flags()

    def run(self, pipe: Any) -> None:
        refiner = pipe.transformer.context_refiner[-1]
        refiner.register_forward_hook(lambda _, __, embeds: self.stages.update({"context.video": embeds[0]}))
        guidance = {"guidance_scale": self.args.cfg_scale - 1, "negative_prompt": self.args.negative_prompt}
        with watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(**guidance)).images
        (video,) = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": as_tokens(video.flow_x0()), "latent.video": video.last[0]}


class LTX(Family):
    """A distilled folder, known by its plain scheduler, takes its own 8 steps without guidance."""

    defaults = {"width": 512, "height": 320, "frames": 25, "cfg_scale": 3.0}

    def is_distilled(self) -> bool:
        return not self.config("scheduler/scheduler_config.json").get("use_dynamic_shifting")

    def flags(self) -> Options:
        if self.is_distilled():
            return {"preset": "distilled", "sampling-method": "euler", "steps": 8}
        return {"preset": "dev", "audio-cfg-scale": 7} | self.guidance_flags()

    def run(self, pipe: Any) -> None:
        own = {"guidance_scale": self.args.cfg_scale, "negative_prompt": self.args.negative_prompt}
        own["spatio_temporal_guidance_blocks"] = [28 * pipe.transformer.config.num_layers // 48]
        if self.is_distilled():
            own = {"sigmas": ltx_folders.DISTILLED_SIGMA_VALUES} | ltx_folders.UNGUIDED

        def see_prompt(_: Any, __: Any, embeds: Any) -> None:
            self.stages["context.video"], self.stages["context.audio"] = embeds[0][-1], embeds[1][-1]

        pipe.connectors.register_forward_hook(see_prompt)
        with ltx_folders.corrected(pipe, marks_first_frame=True), watch(pipe.scheduler) as samplings:
            result = pipe(**self.options(**own))
        video, audio = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": video.flow_x0(), "x0.audio": audio.flow_x0()}
        self.stages["latent.video"] = video.last[0][0].T
        self.stages["latent.audio"] = audio.last[0][0].unflatten(1, (8, -1)).transpose(0, 1)
        self.stages |= {"frames": result.frames[0].transpose(0, 1), "waveform": result.audio}
