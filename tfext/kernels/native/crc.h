#pragma once

#include "kernel.h"

// CRC-32C, masked as TFRecord stores it.
uint32_t record_checksum(const uint8_t *data, size_t size);
