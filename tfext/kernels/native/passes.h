// Resizes bytes with integer arithmetic: one axis at a time, with rounding in between. This is how
// Pillow and torchvision resize, and how `precise=False` resizes the planes of a JPEG.
//
// The functions here return false if memory is short.
#pragma once

#include "render.h"

// Each row of a result is followed by unset bytes, up to a multiple of this.
enum { ROW_ALIGNMENT = 32 };

// Replaces `*part` by the image that the plan's taps make of it.
bool resize_in_passes(Call *, const RenderPlan *, Pixels *part);

// These two are its steps. The weights stay small enough to be doubled.
bool to_fixed_point(Call *, const Taps *, FixedTaps *);
bool resize_bytes(Call *, const FixedTaps *down, const FixedTaps *across, bool down_first,
                  Pixels *image);
