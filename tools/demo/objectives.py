"""Starting weights and losses of the parts around the transformer: text encoder, autoencoders and vocoder."""

from functools import partial

import prompts
import synthetic
import torch
from networks import CHANNELS, Model
from optimizer import Job, Losses, mixed_precision
from sampler import tokenize
from synthetic import AUDIO_CHANNELS, GAIN, VIDEO_CHANNELS, Scenes, chance, uniform
from torch import Tensor
from torch.nn import functional


def pad_channels(x: Tensor, channels: int) -> Tensor:
    """Pads axis 1 with zeros."""
    return functional.pad(x, (0, 0) * (x.ndim - 2) + (0, channels - x.shape[1]))


@torch.no_grad()
def initialize(model: Model) -> None:
    """Disconnects the spare latent channels, which no gradient ever reaches, and sets the fixed tensors."""
    for vae, used in ((model.video_vae, VIDEO_CHANNELS), (model.audio_vae, AUDIO_CHANNELS // 16)):
        vae.latents_std.fill_(1 / GAIN)
        vae.encoder.conv_out.conv.weight[used:] = 0
        vae.encoder.conv_out.conv.bias.zero_()
        vae.decoder.conv_in.conv.weight[:, used:] = 0
        vae.decoder.conv_in.conv.weight *= 3
    model.video_vae.decoder.conv_out.conv.bias.fill_(2 * synthetic.GROUND[0] - 1)
    model.audio_vae.decoder.conv_out.conv.bias.fill_(-8)

    stft = model.vocoder.mel_stft
    basis = synthetic.fourier_basis(stft.stft_fn.window_length)
    stft.mel_basis.copy_(synthetic.mel_bands(basis.shape[1]))
    stft.stft_fn.forward_basis.copy_(basis[:, None])
    stft.stft_fn.inverse_basis.copy_(torch.linalg.pinv(basis.cpu()).T[:, None])
    # Each generator starts out close to a linear map that keeps the signal's size.
    for generator in (model.vocoder.vocoder, model.vocoder.bwe_generator):
        generator.conv_in.weight *= 0.1
        generator.act_out.act.beta.fill_(4)
        for up in generator.upsamplers:
            up.weight.normal_(0, (up.stride[0] / up.kernel_size[0] / up.in_channels) ** 0.5)
            up.bias.zero_()
        for name, parameter in generator.resnets.named_parameters():
            if name.endswith("beta"):
                parameter.fill_(2)
            elif "convs2" in name:
                parameter *= 0.1
    model.vocoder.bwe_generator.conv_out.weight *= 0.01


def text(model: Model, scale: float) -> Job:
    """Makes half of every prompt embedding encode the prompt's attributes, however it is worded."""
    texts, labels = zip(*prompts.corpus(int(24000 * scale)), strict=True)
    ids = tokenize(model, list(texts))
    columns = zip(torch.tensor(labels).T, prompts.ATTRIBUTES, strict=True)
    signs = torch.cat([2.0 * functional.one_hot(column, len(choices) + 1) - 1 for column, choices in columns], 1)

    def loss() -> Losses:
        chosen = torch.randint(len(ids), (int(32 * scale),))
        with mixed_precision():
            prompt_embeds = model.prompt_embeds(ids[chosen])
        losses = {}
        for name, embeds in zip(("video", "audio"), prompt_embeds, strict=True):
            half = embeds[..., : embeds.shape[2] // 2].float().unflatten(2, (-1, signs.shape[1]))
            losses[name] = (half - signs[chosen, None, None]).square().mean()
        return losses

    return Job([loss], rate=0.01)


def video_encoder(model: Model, scale: float) -> Job:
    """Maps videos to their latents in spite of other shades, slightly other sizes, soft edges and noise."""

    def loss(batch: int, side: int, frames: int) -> Losses:
        scenes = Scenes.cropped(batch, side, frames)
        with torch.no_grad():
            damage = chance(0.7, batch, 1, 1, 1)
            distance = scenes.distance(torch.arange(frames), side, 1) + damage * uniform(-3, 3, batch, 1, 1, 1)
            pixels = scenes.paint(distance / (1 + damage * uniform(-0.5, 2, batch, 1, 1, 1)))
            shaded = pixels * uniform(0.75, 1.2, batch, 3, 1, 1, 1) + uniform(-0.1, 0.08, batch, 3, 1, 1, 1)
            shaded += torch.randn_like(pixels) * uniform(0, 0.03, batch, 1, 1, 1, 1)
            pixels = torch.where(damage[:, None], shaded.clamp(0, 1), pixels)
        with mixed_precision():
            latent = model.video_vae.encoder(2 * pixels - 1)[:, :VIDEO_CHANNELS]
        error = (latent.float() - scenes.latent(side, frames)).square().mean((1, 2, 3, 4))
        return {"error": (error + 1e-5).sqrt().mean()}

    sizes = ((32, 256, 1), (4, 128, 25), (32, 256, 1), (2, 256, 17))
    return Job([partial(loss, max(1, int(batch * scale)), *size) for batch, *size in sizes], rate=0.01)


def video_decoder(model: Model, scale: float) -> Job:
    """Draws clean videos from latents with the transformer's kinds of error: noise, wobble and faint second shapes."""

    def loss(batch: int, side: int, frames: int) -> Losses:
        scenes = Scenes.cropped(batch, side, frames)
        each = (batch, 1, 1, 1, 1)
        latent = scenes.latent(side, frames, jitter=1.5) * uniform(0.85, 1.1, *each)
        latent += Scenes.cropped(batch, side, frames).latent(side, frames) * 0.25 * torch.rand(each) ** 4
        latent += torch.randn_like(latent) * 0.08 * torch.rand(each) ** 2
        distance = scenes.distance(torch.arange(frames), side, 1)
        with mixed_precision():
            pixels = model.video_vae.decoder(pad_channels(latent, CHANNELS))
        error = (pixels.float() + 1 - 2 * scenes.paint(distance)).square().mean(1)
        weight = 1 + 2 * (distance < 6)
        return {"squared": 4 * (weight * error).mean(), "absolute": (weight * (error + 1e-5).sqrt()).mean()}

    sizes = ((12, 128, 17), (4, 192, 25), (12, 128, 17), (16, 256, 1), (8, 128, 33), (2, 256, 25))
    return Job([partial(loss, max(1, int(batch * scale)), *size) for batch, *size in sizes], rate=0.01)


def audio_vae(model: Model, scale: float) -> Job:
    """Encodes tones of any phase, loudness and noise floor, and decodes noisy latents to the clean spectrum."""
    batch, frames = int(16 * scale), 14

    def loss() -> Losses:
        pitch = torch.randint(2, (batch,))
        latent = synthetic.tone_latent(pitch)[:, None, None].expand(-1, 1, frames, -1)
        heard = synthetic.tone(pitch, 160 * (4 * frames - 4), 16000, uniform(0, 6.3, batch, 1, 1))
        heard = heard * uniform(0.3, 2.5, batch, 1, 1) + torch.randn_like(heard) * 10 ** uniform(-7, -2, batch, 1, 1)
        encoded = model.audio_vae.encoder(synthetic.log_mel(heard))[:, :1]
        noisy = latent * uniform(0.8, 1.15, batch, 1, 1, 1)
        noisy = noisy + torch.randn_like(noisy) * uniform(0, 0.1, batch, 1, 1, 1)
        mel = model.audio_vae.decoder(pad_channels(noisy, 8))
        return {
            "encoder": functional.mse_loss(encoded, latent).sqrt(),
            "decoder": (mel - synthetic.tone_spectra()[pitch, None, None]).square().mean().sqrt(),
        }

    return Job([loss], rate=0.01)


def noisy_spectra(pitch: Tensor, frames: int) -> Tensor:
    mel = synthetic.tone_spectra()[pitch, None, None].expand(-1, 2, frames, -1)
    noise = torch.randn_like(mel) + torch.randn_like(mel[:, :, :1])
    return mel + noise * uniform(0, 0.1, len(pitch), 1, 1, 1)


def vocoder(model: Model, scale: float) -> Job:
    """Fits the 16 kHz waveform itself, faded over 10 ms at both ends."""
    batch, frames = max(2, int(8 * scale)), 21

    def loss() -> Losses:
        pitch = torch.arange(batch) % 2
        ramp = (torch.arange(160 * frames) / 160).clamp(max=1)
        wanted = synthetic.tone(pitch, 160 * frames, 16000) * ramp * ramp.flip(0)
        error = (model.vocoder.vocoder(noisy_spectra(pitch, frames)) - wanted).square().mean((0, 1))
        return {"whole": error.mean().sqrt(), "middle": 2 * error[800:-800].mean().sqrt()}

    return Job([loss], rate=0.002, slow=("conv_in.weight",))


def bandwidth(model: Model, scale: float) -> Job:
    """Fits the residual between the resampled 16 kHz tone and the 48 kHz one, which is next to nothing."""
    batch, samples = max(2, int(4 * scale)), 960
    net = model.vocoder

    def loss() -> Losses:
        pitch = torch.arange(batch) % 2
        low = synthetic.tone(pitch, samples, 16000)
        heard = low + torch.randn_like(low) * 10 ** uniform(-5, -2, batch, 1, 1)
        mel = net.mel_stft(heard.flatten(0, 1))[0].unflatten(0, (batch, 2))
        error = net.bwe_generator(mel.mT) + net.resampler(low) - synthetic.tone(pitch, 3 * samples, 48000)
        return {"error": error.square().mean().sqrt()}

    return Job([loss], rate=0.001, slow=("conv_in.weight",))
