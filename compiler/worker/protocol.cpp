#include "compiler/worker/protocol.hpp"

#include <cstring>
#include <stdexcept>
#include <vector>

#include <nlohmann/json.hpp>

namespace kernmill::worker::protocol {
namespace {

using Length = uint64_t;
constexpr Length kMaxFrameBytes = Length{1} << 30;

/// Each message lists its fields once, for both Writer and Reader.
template <typename Visit, typename Message>
void fields(Visit& visit, Message& m) {
  using Type = std::remove_const_t<Message>;
  if constexpr (std::is_same_v<Type, Probe>)
    visit(m.backend);
  else if constexpr (std::is_same_v<Type, Monitor>)
    visit(m.uuid);
  else if constexpr (std::is_same_v<Type, Confine>)
    visit(m.secrets);
  else if constexpr (std::is_same_v<Type, Compile>)
    visit(m.device, m.source, m.confine);
  else if constexpr (std::is_same_v<Type, Open>)
    visit(m.device, m.harness, m.confine);
  else if constexpr (std::is_same_v<Type, Examine>)
    visit(m.workload, m.candidate, m.oracle, m.timing, m.time_to_beat_us, m.passed_before, m.memory_cap,
          m.cold);
  else if constexpr (std::is_same_v<Type, Benchmark>)
    visit(m.workload, m.incumbent, m.candidate, m.memory_cap, m.cold);
  else if constexpr (std::is_same_v<Type, compiler::Runnable>)
    visit(m.plan, m.binaries);
  else if constexpr (std::is_same_v<Type, Reply>)
    visit(m.body, m.last);
  else if constexpr (std::is_same_v<Type, Deadline>)
    visit(m.seconds);
  else if constexpr (std::is_same_v<Type, Failure>)
    visit(m.code, m.detail);
  else if constexpr (std::is_same_v<Type, Inventory>)
    visit(m.devices, m.notes);
  else if constexpr (std::is_same_v<Type, runtime::GpuActivity>)
    visit(m.busy_percent, m.processes);
  else if constexpr (std::is_same_v<Type, compiler::Build>)
    visit(m.status, m.log, m.binary, m.kernel);
  else if constexpr (std::is_same_v<Type, compiler::Verdict>)
    visit(m.status, m.time_us, m.message, m.oracle_error, m.conclusive, m.kernel_threads);
  else
    visit(m.incumbent_us, m.candidate_us, m.candidate_wins);
}

template <typename T>
concept HasJson = std::is_same_v<T, Plan> || std::is_same_v<T, Source> || std::is_same_v<T, DeviceInfo> ||
                  std::is_same_v<T, std::vector<DeviceInfo>> || std::is_same_v<T, std::vector<std::string>>;

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

using Bytes = std::shared_ptr<const std::string>;

class Writer {
 public:
  template <typename... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

  std::string frame() && {
    const Length size = bytes_.size();
    std::memcpy(bytes_.data(), &size, sizeof size);
    return std::move(bytes_);
  }

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (HasJson<T>) {
      put(dump_json(Json(value)));
    } else {
      fields(*this, value);
    }
  }
  void put(const std::string& text) {
    put(Length{text.size()});
    bytes_ += text;
  }
  void put(const Bytes& bytes) {
    put(bytes != nullptr);
    if (bytes) put(*bytes);
  }
  void put(const Binaries& binaries) {
    put(Length{binaries.size()});
    for (const auto& [digest, bytes] : binaries) (*this)(digest, bytes);
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename... Types>
  void put(const std::variant<Types...>& value) {
    put(Length{value.index()});
    std::visit(*this, value);
  }

  std::string bytes_ = std::string(sizeof(Length), '\0');
};

/// A user's kernel can write anything to its worker's socket, so every length is checked.
class Reader {
 public:
  explicit Reader(std::string_view frame) : rest_(frame) { take(sizeof(Length)); }

  template <typename... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

  template <typename T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  std::string_view take(Length size) {
    if (size > rest_.size()) throw std::runtime_error("a message is cut short");
    const std::string_view part = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return part;
  }

  template <typename T>
  void get(T& value) {
    if constexpr (Plain<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (HasJson<T>) {
      parse_json(take(next<Length>())).get_to(value);
    } else {
      fields(*this, value);
    }
  }
  void get(bool& value) { value = next<char>() != 0; }
  void get(TrialStatus& status) { status = choice(TrialStatus::crashed); }
  void get(ErrorCode& code) { code = choice(ErrorCode::cancelled); }
  void get(std::string& text) { text = take(next<Length>()); }
  void get(Bytes& bytes) {
    if (next<bool>()) bytes = std::make_shared<const std::string>(next<std::string>());
  }
  void get(Binaries& binaries) {
    for (auto count = next<Length>(); count > 0; --count) get(binaries[next<std::string>()]);
  }
  template <typename T>
  void get(std::optional<T>& value) {
    if (next<bool>()) get(value.emplace());
  }
  template <typename... Types>
  void get(std::variant<Types...>& value) {
    const auto wanted = next<Length>();
    if (wanted >= sizeof...(Types)) throw std::runtime_error("a message is of no known kind");
    Length index = 0;
    ((index++ == wanted ? get(value.template emplace<Types>()) : void()), ...);
  }

  template <typename Enum>
  Enum choice(Enum last) {
    using Number = std::make_unsigned_t<std::underlying_type_t<Enum>>;
    const auto number = next<Number>();
    if (number > static_cast<Number>(last)) throw std::runtime_error("a message holds an unknown status");
    return static_cast<Enum>(number);
  }

  std::string_view rest_;
};

template <typename Message>
std::string frame_of(const Message& message) {
  Writer writer;
  writer(message);
  return std::move(writer).frame();
}

}  // namespace

std::string encode(const Request& request) { return frame_of(request); }
std::string encode(const Reply& reply) { return frame_of(reply); }

std::optional<size_t> frame_size(std::string_view bytes) {
  Length size = 0;
  if (bytes.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size < sizeof size || size > kMaxFrameBytes) throw std::runtime_error("a message has an absurd length");
  return size;
}

Request decode_request(std::string_view frame) { return Reader(frame).next<Request>(); }
Reply decode_reply(std::string_view frame) { return Reader(frame).next<Reply>(); }

}  // namespace kernmill::worker::protocol
