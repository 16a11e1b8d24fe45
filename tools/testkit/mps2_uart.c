/* Puts standard input and output on UART0 of QEMU's mps2-an386. Link with --wrap=_read,--wrap=_write. */
#include <stddef.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define DATA REGISTER(0x40004000)
#define STATE REGISTER(0x40004004)
#define CONTROL REGISTER(0x40004008)
#define INTERRUPT_CLEAR REGISTER(0x4000400C)
#define BAUD_DIVIDER REGISTER(0x40004010)
#define NVIC_ENABLE REGISTER(0xE000E100)
#define NVIC_CLEAR_PENDING REGISTER(0xE000E280)

enum { TRANSMIT = 1, RECEIVE = 2, INTERRUPT_ON_RECEIVE = 8, RECEIVE_IRQ = 1 };

int __wrap__write(int file, const uint8_t *data, size_t size)
{
    (void)file;
    for (size_t i = 0; i < size; ++i) {
        while (STATE & TRANSMIT) {}
        DATA = data[i];
    }
    return (int)size;
}

/* The interrupt is masked, and only ends the sleep. Polling would keep the emulator busy. */
int __wrap__read(int file, uint8_t *data, size_t size)
{
    (void)file, (void)size;
    while (!(STATE & RECEIVE)) {
        __asm__ volatile("wfi");
        INTERRUPT_CLEAR = RECEIVE;
        NVIC_CLEAR_PENDING = RECEIVE_IRQ;
    }
    *data = (uint8_t)DATA;
    return 1;
}

__attribute__((constructor)) static void boot(void)
{
    static const uint8_t message[] = "Booting ~ {mps2} ~\r\n";
    __asm__ volatile("cpsid i");
    BAUD_DIVIDER = 217;
    CONTROL = TRANSMIT | RECEIVE | INTERRUPT_ON_RECEIVE;
    NVIC_ENABLE = RECEIVE_IRQ;
    (void)DATA; /* QEMU looks for input again only after a read. */
    __wrap__write(1, message, sizeof message - 1);
}
