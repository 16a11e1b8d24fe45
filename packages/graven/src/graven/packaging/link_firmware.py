"""A package's second example: a firmware that answers `--port`.

As in the first, its own names have no underscore, so none can clash with a name of the library.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graven.packaging.examples import blob_source
from graven_codegen import function_text, join_sections
from graven_linker import Library

_DWT = """\
/* Any Cortex-M but the M0, M0+, M1 and M23 may have DWT's cycle counter, and nearly all do. */
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB == 2
#define COREREGISTER(address) (*(volatile uint32_t *)(address))
#endif"""
_START_DWT = (
    "#ifdef COREREGISTER",
    "/* For each request, since a debugger that has flashed this stops the counter as it detaches. */",
    "COREREGISTER(0xE000EDFC) |= 1u << 24; /* DEMCR.TRCENA */",
    "if (COREREGISTER(0xE0001FB4) & 2) COREREGISTER(0xE0001FB0) = 0xC5ACCE55; /* the M7's lock */",
    "COREREGISTER(0xE0001000) |= 1; /* DWT_CTRL.CYCCNTENA */",
    "#endif",
)


@dataclass(frozen=True, kw_only=True)
class Platform:
    """How a firmware reaches its serial port. The last fields hold statements."""

    port: str
    headers: Sequence[str]
    entry: str = "int main(void)"
    declarations: str = ""
    setup: Sequence[str] = ()
    read: Sequence[str]
    write: Sequence[str]
    counters: Sequence[tuple[str, str]] = ()
    """For cores without DWT: a condition of the preprocessor, and the count where that holds."""


STDIO = Platform(
    port="standard input and output, which a board must send to its UART",
    headers=("stdio.h", "stdlib.h"),
    declarations="#ifdef _WIN32\n#include <fcntl.h>\n#include <io.h>\n#endif",
    setup=(
        "#ifdef _WIN32",
        "for (int stream = 0; stream < 2; ++stream) _setmode(stream, _O_BINARY);",
        "#endif",
        "setvbuf(stdin, NULL, _IONBF, 0);",
        "setvbuf(stdout, NULL, _IONBF, 0);",
    ),
    read=(
        "int byte;",
        "while ((byte = getchar()) == EOF) {",
        "  if (feof(stdin)) _Exit(0);",
        "  clearerr(stdin);",
        "}",
        "return (uint8_t)byte;",
    ),
    write=("putchar(byte);",),
)
ARDUINO = Platform(
    port="Serial",
    headers=("Arduino.h",),
    entry="void setup()",
    setup=("Serial.begin(115200);",),
    read=("while (Serial.available() <= 0) yield();", "return (uint8_t)Serial.read();"),
    write=("Serial.write(byte);",),
    counters=(
        ("defined(ARDUINO_ARCH_ESP32) || defined(ARDUINO_ARCH_ESP8266)", "ESP.getCycleCount()"),
        ("defined(F_CPU)", "(uint32_t)micros() * (uint32_t)(F_CPU / 1000000)"),
    ),
)
ZEPHYR = Platform(
    port="the console's UART",
    headers=("zephyr/drivers/uart.h", "zephyr/kernel.h"),
    declarations="static const struct device *const uart = DEVICE_DT_GET(DT_CHOSEN(zephyr_console));",
    read=("unsigned char byte;", "while (uart_poll_in(uart, &byte) != 0) k_yield();", "return byte;"),
    write=("uart_poll_out(uart, byte);",),
    # Zephyr's other system timers do not run at the core's clock.
    counters=(("defined(CONFIG_CORTEX_M_SYSTICK) || defined(CONFIG_XTENSA_TIMER)", "k_cycle_get_32()"),),
)
ESP_IDF = Platform(
    port="UART0, at the console's speed",
    headers=("driver/uart.h", "esp_cpu.h", "freertos/FreeRTOS.h"),
    entry="void app_main(void)",
    setup=("ESP_ERROR_CHECK(uart_driver_install(UART_NUM_0, 1024, 0, 0, NULL, 0));",),
    read=(
        "uint8_t byte;",
        "while (uart_read_bytes(UART_NUM_0, &byte, 1, portMAX_DELAY) != 1) {}",
        "return byte;",
    ),
    write=("uart_write_bytes(UART_NUM_0, &byte, 1);",),
    counters=(("defined(ESP_PLATFORM)", "(uint32_t)esp_cpu_get_cycle_count()"),),
)


def link_firmware(library: Library, platform: Platform, *, has_files: bool = False) -> str:
    name, prefix, manifest = library.name, library.name.upper(), library.manifest
    blocks = {"memory": (f"{prefix}_WORKSPACE_ALIGN", f"{prefix}_LINK_BYTES")}
    for index, pool in enumerate(manifest["pools"]):
        macro = f"{prefix}_{pool['c_name'].upper()}"
        blocks[f"pool{index}"] = f"{macro}_ALIGN", f"{macro}_BYTES"
    memory = [
        f"alignas({align}) static unsigned char {each}[{size}];" for each, (align, size) in blocks.items()
    ]
    arguments, setup = list(blocks), list(platform.setup)
    if manifest["blob"]:
        blob = blob_source(library, has_files=has_files)
        memory += blob.declarations
        setup += [*blob.loading, f"(void){blob.size}; /* The server checks the blob. */"] if has_files else []
        arguments.append("blob")
    serve = [*_START_DWT, f"{name}_link_serve({', '.join(arguments)});"]
    if platform is ARDUINO:
        start = [function_text(platform.entry, setup), function_text("void loop()", serve)]
    else:
        start = [function_text(platform.entry, [*setup, "for (;;) {", *(f"  {each}" for each in serve), "}"])]
    includes = "".join(f"#include <{header}>\n" for header in (*platform.headers, "stdalign.h"))
    return join_sections(
        [
            f"/* Answers graven's --port on {platform.port}.\n   Copy this file before you edit it. */",
            f'{includes}\n#include "{name}_link.h"',
            _DWT,
            "\n".join(memory),
            platform.declarations,
            function_text(f"uint8_t {name}_link_read(void)", platform.read),
            function_text(f"void {name}_link_write(uint8_t byte)", platform.write),
            function_text(f"uint32_t {name}_link_cycles(void)", _cycles(platform)),
            *start,
        ]
    )


def _cycles(platform: Platform) -> Iterator[str]:
    yield from ("#if defined(COREREGISTER)", "return COREREGISTER(0xE0001004); /* DWT_CYCCNT */")
    for condition, count in platform.counters:
        yield from (f"#elif {condition}", f"return {count};")
    yield from (
        "#else",
        "return 0; /* Give a 32-bit count of the core's cycles here, to measure them. */",
        "#endif",
    )
